defaults:
  - /items@items: mixed_16
  - _self_

_target_: recovery.generators.LatentClasses
n: 1000
separation: 1.0       # Multiplies every item's slope.
covariates:
  Group: {kind: groups}
timepoints: 1
missing: 0.0          # Chance that an answer is missing.
