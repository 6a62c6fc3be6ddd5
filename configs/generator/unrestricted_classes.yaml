defaults:
  - /items@items: binary_normal_9
  - _self_

_target_: recovery.generators.LatentClasses
classes: 3            # The items take turns to be high in one class.
n: 500
separation: 1.0       # Multiplies every item's slope.
covariates: null
missing: 0.0          # Chance that an answer is missing.
