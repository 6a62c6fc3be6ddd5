_target_: recovery.generators.LatentCovariates
n: 200
measurement_loadings: [1.0, 1.3]  # One for each measurement of the latent variable.
response_loading: -0.3
interaction: 0.2                  # The response's loading grows by this much per unit of x.
quadratic: null                   # And by this much per unit of x^2.
effect: 0.5                       # Of x on the response.
latent_sd: 1.0
noise_sd: 0.1
x_range: [0.0, 1.0]
repeats: 1                        # Responses per subject.
response_sd: null                 # SD of the responses' own random intercept.
missing: 0.0                      # Chance that an outcome is missing.
