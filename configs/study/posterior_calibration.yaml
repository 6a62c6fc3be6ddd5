# @package _global_
description: >
  A regression's coefficients are drawn from their prior, and three samplers return posterior draws.
  The over-confident one counts the data twice, which its ranks show. The one that returns the prior
  has uniform ranks, no bias and nominal coverage, but does not follow the truth.

generator:
  _target_: recovery.generators.DrawnRegression
  n: 20
  prior_sd: 1.0
  noise_sd: 1.0
  x_mean: 1.0  # The two errors trade off unless this is 0.

estimators:
  posterior:
    _target_: recovery.estimators.conjugate_regression.sample_posterior
    prior_sd: ${generator.prior_sd}
    noise_sd: ${generator.noise_sd}
  overconfident:
    _target_: recovery.estimators.conjugate_regression.sample_posterior
    prior_sd: ${generator.prior_sd}
    noise_sd: ${generator.noise_sd}
    likelihood_weight: 2
  prior:
    _target_: recovery.estimators.conjugate_regression.sample_posterior
    prior_sd: ${generator.prior_sd}
    likelihood_weight: 0

sweep:
  generator.n: [10, 50]

replications: 1000
seed: 1

checks:
  - {measure: rank_distance, estimator: [posterior, prior], between: [0, 0]}
  - {measure: coverage, estimator: [posterior, prior], between: [0.945, 0.955]}
  - {measure: bias, between: [0, 0]}
  - {measure: truth_correlation, estimator: posterior, between: [0.85, null]}
  - {measure: posterior_contraction, estimator: posterior, between: [0.75, null]}
  # The two faults must stay visible.
  - {measure: coverage, estimator: overconfident, between: [null, 0.88]}
  - {measure: truth_slope, estimator: prior, between: [0, 0]}

figures:
  calibration: {}
  estimate_against_truth: {}
  error_correlations: {}
tables:
  recovery: {measure: [bias, rmse, coverage, truth_correlation, posterior_contraction]}
