generator: {_target_: models.draw, n: 10}
estimators:
  mean: {_target_: models.fit}
sweep: {generator.n: [10, 20]}
replications: 100
checks:
  - {measure: failure_rate, between: [0, 0.1]}
