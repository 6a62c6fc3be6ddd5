# @package _global_
defaults:
  - /generator: random_effects
  - /estimator@estimators.nig: nig_effects
  - /estimator@estimators.gaussian: gaussian_effects
  - _self_

description: >
  Each group has a random intercept and slope from a NIG distribution, whose tails grow heavier as
  nu falls and which mu skews. The NIG fit is compared with the Gaussian one on the fixed effects,
  the marginal covariance and the predicted effects. The design follows ngme2's vignette
  "Random-effects model (for repeated measurement data) in Ngme2".

generator:
  effects: nig

sweep:
  generator.nu: [0.3, 1, 5]
  generator.mu: [0, 3]
  generator.groups: [50, 200]

replications: 500
seed: 1

highlight: [Intercept, "var[Intercept|id]", "mu[Intercept|id]", "var[V|id]"]

checks:
  - {measure: coverage, estimator: nig, parameter: [Intercept, x], between: [0.92, 0.97]}
  - measure: standardised_bias
    estimator: nig
    parameter: [Intercept, x, "var[Intercept|id]", "var[V|id]", "var[residual]"]
    where: {generator.groups: 200, generator.nu: 1}
    between: [-0.25, 0.25]

figures:
  nested_loop: {measure: coverage}
  standard_errors: {}
tables:
  performance: {}
