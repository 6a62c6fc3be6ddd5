# @package _global_
defaults:
  - /generator: smooth_loadings
  - /estimator@estimators.loaded_bands: loaded_smooth
  - _self_

description: >
  Three items measure a latent variable that follows a curve. Do the curve's bands, and the interval
  for the position of its maximum, cover? Bands that allow for the loadings are compared with
  galamm's, which leave them out. The design follows galamm's vignette "Posterior Sampling".

estimators:
  unloaded_bands:
    _target_: recovery.estimators.comparators.unloaded_bands
    formula: ${estimators.loaded_bands.formula}
    loadings: ${estimators.loaded_bands.loadings}

derived:
  peak: {argmax: "s(x):loading"}
  stability: "`var[loading|id]` / (`var[loading|id]` + `var[loading|id:timepoint]`)"

sweep:
  generator.n: [10, 50, 200]

replications: 300
seed: 1

highlight: [peak, "loading[item2]"]

checks:
  - {measure: pointwise_coverage, estimator: loaded_bands, between: [0.93, 0.99]}
  - {measure: simultaneous_coverage, estimator: loaded_bands, between: [0.93, 1]}
  - {measure: coverage, estimator: loaded_bands, parameter: peak, between: [0.93, 1]}

figures:
  fitted_curves: {}
  curve: {measure: coverage, parameter: peak}
tables:
  curves: {measure: [integrated_squared_error, pointwise_coverage, simultaneous_coverage]}
  performance: {}
