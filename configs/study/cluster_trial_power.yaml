# @package _global_
description: >
  Schools of 25 pupils are randomised to two arms, with an intraclass correlation of 1/6. What are
  the type I error and the power of three tests of the treatment? They are a mixed model's t test,
  the same model with normal quantiles, and a regression that ignores the schools.

generator:
  _target_: recovery.generators.FromModel
  model: {_target_: recovery.estimators.MixedModel, formula: "y ~ treated + x + (1 | school)"}
  design:
    units: {school: 20, pupil: {count: 25, within: school}}
    covariates:
      treated: {levels: [0, 1], per: school}
      x: {distribution: norm, loc: 0, scale: 1}
  parameters:
    Intercept: 0
    treated: 0.6
    x: 0.5
    var[Intercept|school]: 0.2
    var[residual]: 1

estimators:
  mixed:
    _target_: recovery.estimators.MixedModel
    formula: ${generator.model.formula}
    reml: true
  mixed_normal:
    _target_: recovery.estimators.MixedModel
    formula: ${generator.model.formula}
    reml: true
    df_method: asymptotic
  no_clustering:
    _target_: recovery.estimators.MixedModel
    formula: y ~ treated + x
    reml: true

sweep:
  generator.parameters.treated: [0, 0.3, 0.6]
  generator.design.units.school: [6, 10, 20, 40]

replications: 1000
seed: 1

highlight: [treated]

# With k schools, the estimate has the variance 4 (0.2 + 1 / 25) / k, and its t statistic has k - 2
# degrees of freedom. The ranges surround the rates that follow from this.
checks:
  - {measure: bias, parameter: treated, between: [0, 0]}
  - {measure: coverage, estimator: mixed, parameter: treated, between: [0.94, 0.96]}
  - measure: rejection
    estimator: mixed
    parameter: treated
    where: {generator.parameters.treated: 0}
    between: [0.04, 0.055]
  - measure: rejection
    estimator: mixed
    parameter: treated
    where: {generator.parameters.treated: 0.6, generator.design.units.school: 20}
    between: [0.73, 0.74]
  - measure: rejection
    estimator: mixed_normal
    parameter: treated
    where: {generator.parameters.treated: 0, generator.design.units.school: 6}
    between: [0.11, 0.125]
  - measure: rejection
    estimator: no_clustering
    parameter: treated
    where: {generator.parameters.treated: 0}
    between: [0.36, 0.42]

names:
  generator.design.units.school: Schools
  generator.parameters.treated: True effect
figures:
  power: {x: generator.design.units.school, parameter: treated}
tables:
  performance: {}
