# The response's loading is constant.
_target_: recovery.estimators.MixedModel
formula: y ~ type + x:response + (0 + loading | id)
loadings:
  loading:
    by: type
