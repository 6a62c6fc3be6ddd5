# Repeated responses share a random intercept of their own.
_target_: recovery.estimators.MixedModel
formula: y ~ type + x:response + (0 + loading | id) + (0 + response | id)
loadings:
  loading:
    by: type
    interactions:
      response: x
