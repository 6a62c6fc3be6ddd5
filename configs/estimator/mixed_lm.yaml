# A normal random intercept and slope, by statsmodels' MixedLM.
_target_: recovery.estimators.comparators.mixed_lm
formula: y ~ x + (1 + z | id)
