# A random intercept and slope with a skewed NIG distribution.
_target_: recovery.estimators.MixedModel
formula: y ~ x + (1 + z | id)
effects: nig
