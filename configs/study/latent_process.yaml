# @package _global_
defaults:
  - /generator: cohort
  - /estimator@estimators.splines: cohort_splines
  - /estimator@estimators.beta: cohort_splines
  - /estimator@estimators.linear: cohort_splines
  - /estimator@estimators.censored: cohort_splines
  - _self_

description: >
  A score measures a latent process through a curved link, and is rounded and bounded. Men and women
  differ in level but change at the same rate. A linear link takes the curve for a difference in
  their slopes. Only the censored estimator models the rounding and the bounds. The design follows
  lcmm's vignette "How to estimate a latent process mixed model using lcmm function".

generator:
  beta: [0.424, "${level_gap}", 0]
  rounded: true
  floor: 0
  ceiling: 52
level_gap: -0.831

estimators:
  beta: {link: beta}
  linear: {link: linear}
  censored:
    link: splines
    knots: [2, 4, 6, 12, 20]
    censoring:
      lower: ${generator.floor}
      upper: ${generator.ceiling}
      rounded: ${generator.rounded}

sweep:
  generator.n: [200, 500, 2000]
  level_gap: [-0.831, -1.5]

replications: 300
seed: 1

highlight: ["age65:male", age65, "y.link[6]"]

checks:
  - measure: rejection
    estimator: splines
    parameter: "age65:male"
    where: {generator.n: 200}
    between: [0.03, 0.08]

figures:
  power: {parameter: "age65:male", goal: null}
  curve: {measure: bias, parameter: "y.link*", where: {level_gap: -0.831}}
tables:
  performance: {measure: [bias, coverage, rejection]}
