# Least squares with the first measurement in place of the latent variable.
_target_: recovery.estimators.comparators.first_measurement_ols
