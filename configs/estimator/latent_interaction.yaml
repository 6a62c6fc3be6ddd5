# The response's loading is linear in x.
_target_: recovery.estimators.MixedModel
formula: y ~ type + x:response + (0 + loading | id)
loadings:
  loading:
    by: type
    interactions:
      response: x
