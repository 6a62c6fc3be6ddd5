# yaml-language-server: $schema=study.schema.json
name: my_study
description: Do ordinary and robust intervals cover a slope when the noise grows with x?

# A _target_ names a function or class in a module in this directory. The other keys are its settings.
generator:
  _target_: mine.draw
  n: 50
  slope: 0.5
  unevenness: 0.0

# Every estimator fits every data set.
estimators:
  ordinary: {_target_: mine.least_squares}
  robust: {_target_: mine.least_squares, robust: true}

# One cell for each combination.
sweep:
  generator.n: [25, 100]
  generator.unevenness: [0.0, 1.0]

replications: 1000
seed: 1

# For `recovery check`.
checks:
  - {measure: standardised_bias, between: [-0.05, 0.05]}
  - {measure: coverage, estimator: robust, between: [0.92, 0.97]}

# For `recovery report`.
figures:
  curve: {measure: coverage, x: generator.n}
tables:
  performance: {measure: [bias, coverage], across: estimator}
