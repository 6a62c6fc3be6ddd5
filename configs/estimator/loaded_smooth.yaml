_target_: recovery.estimators.MixedModel
formula: y ~ 0 + item + s(x, factor='loading') + (0 + loading | id/timepoint)
loadings:
  loading: {by: item}
