# @package _global_
description: >
  Binary outcomes are measured a few times in pupils within schools. How biased is the Laplace
  approximation, beside quadrature on the same data sets?

generator:
  _target_: recovery.generators.FromModel
  model:
    _target_: recovery.estimators.MixedModel
    formula: y ~ x + (1 | school/pupil)
    family: binomial
  design:
    units:
      school: 40
      pupil: {count: 8, within: school}
      occasion: {count: 3, within: pupil}
    covariates:
      x: {distribution: norm, loc: 0, scale: 1}
  parameters:
    Intercept: -1
    x: 1
    var[Intercept|school]: 0.5
    var[Intercept|school:pupil]: 2

estimators:
  quadrature:
    _target_: recovery.estimators.MixedModel
    formula: ${generator.model.formula}
    family: binomial
  laplace:
    _target_: recovery.estimators.MixedModel
    formula: ${generator.model.formula}
    family: binomial
    approximation: laplace

sweep:
  generator.design.units.occasion.count: [2, 4, 8]

replications: 300
seed: 1

highlight: [x, "var[Intercept|school:pupil]"]

checks:
  - {measure: coverage, estimator: quadrature, between: [0.94, 0.96]}

names:
  generator.design.units.occasion.count: Outcomes per pupil
tables:
  performance: {}
