# A normal random intercept and slope.
_target_: recovery.estimators.MixedModel
formula: y ~ x + (1 + z | id)
