# @package _global_
defaults:
  - /generator: latent_covariates
  - /estimator@estimators.interaction: latent_interaction
  - /estimator@estimators.no_interaction: latent_no_interaction
  - /estimator@estimators.naive_ols: first_measurement_ols
  - _self_

description: >
  A latent variable is measured twice with error, and its effect on a response depends on an
  observed covariate x. The right model is compared with one that leaves out the interaction, and
  with least squares that takes the first measurement for the latent variable. The design follows
  galamm's vignette "Interactions Between Latent and Observed Covariates".

sweep:
  generator.n: [100, 200, 500]
  generator.noise_sd: [0.1, 0.5]

replications: 1000
seed: 1

highlight: ["loading[response]", "loading[response]:x", "x:response"]

checks:
  - measure: standardised_bias
    estimator: interaction
    parameter: [Intercept, "type*", "x:*", "loading*"]
    between: [-0.1, 0.1]
  # Maximum likelihood makes variances a little too small.
  - {measure: standardised_bias, estimator: interaction, parameter: "var*", between: [-0.35, 0]}
  - {measure: coverage, estimator: interaction, between: [0.93, 0.97]}
  - {measure: model_se_error, estimator: interaction, between: [-5, 5]}

names:
  interaction: With interaction
  no_interaction: No interaction
  naive_ols: Least squares
  generator.noise_sd: {math: '$\sigma$'}
  generator.n: {math: '$n$'}
  "loading[response]": Loading
  "loading[response]:x": Interaction
  "x:response": Effect of x

figures:
  curve: {measure: [bias, coverage], parameter: "loading[response]:x", where: {generator.noise_sd: 0.5}}
  lollipop: {}
  zipper: {parameter: "loading[response]:x", where: {generator.n: 500}}
tables:
  performance: {}
