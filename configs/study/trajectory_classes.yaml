# @package _global_
defaults:
  - /generator: cohort
  - _self_

description: >
  Most of a cohort starts low and rises, and the rest starts high and stays there. Classes are fitted
  under a spline link, and under a linear one that takes the score's skew for a part of them.
  The censored estimator has knots that suit the true link, and models any floor, ceiling or rounding
  that the generator is given.

generator:
  covariance: [[0.5, 0.0], [0.0, 0.0]]
  classes:
    shares: [0.75, 0.25]
    intercepts: [0, "${gap}"]
    slopes: [0.6, -0.1]
    male: [0, -0.5]
gap: 3.0

estimators:
  splines:
    _target_: recovery.estimators.MixedModel
    formula: y ~ age65 * male + (1 | id)
    link: 5-quant-splines
    link_at: ${generator.link_at}
    classes: {n: 2, mixture: age65, membership: male}
  linear:
    _target_: recovery.estimators.MixedModel
    formula: ${estimators.splines.formula}
    link: linear
    link_at: ${generator.link_at}
    classes: ${estimators.splines.classes}
  censored:
    _target_: recovery.estimators.MixedModel
    formula: ${estimators.splines.formula}
    link: splines
    link_at: ${generator.link_at}
    classes: ${estimators.splines.classes}
    knots: [2, 4, 6, 12, 20]
    censoring:
      lower: ${generator.floor}
      upper: ${generator.ceiling}
      rounded: ${generator.rounded}

sweep:
  gap: [3.0, 4.5]

replications: 200
seed: 1

highlight: ["age65[class=1]", "age65[class=2]", "share[class=2]"]

checks:
  - {measure: coverage, estimator: splines, parameter: ["age65*", "share*"], between: [0.9, 0.98]}

figures:
  lollipop: {}
  confusion: {}
tables:
  performance: {}
