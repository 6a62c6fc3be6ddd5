# Classes and their regression on Group, in one likelihood.
defaults:
  - /items@items: mixed_16
  - _self_

_target_: recovery.estimators.LatentClassModel
membership: Group
