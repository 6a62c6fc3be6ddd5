_target_: recovery.estimators.MixedModel
formula: y ~ age65 * male + (age65 | id)
link: 5-quant-splines
link_at: [2, 6, 12, 20]
