# @package _global_
defaults:
  - /generator: random_effects
  - /estimator@estimators.recovery: gaussian_effects
  - _self_

description: >
  A random intercept and slope are fitted by our estimator and by lme4, on the same data sets. It
  needs R with lme4, which gives standard errors for the fixed effects only.

estimators:
  lme4:
    _target_: recovery.estimators.Lmer
    formula: ${estimators.recovery.formula}

sweep:
  generator.groups: [20, 100]

replications: 500
timeout: 60
seed: 1

highlight: [Intercept, "var[Intercept|id]"]

checks:
  - {measure: coverage, parameter: [Intercept, x], between: [0.92, 0.96]}
  - {measure: relative_precision, between: [-1, 1]}

figures:
  method_against_method: {}
tables:
  performance: {}
