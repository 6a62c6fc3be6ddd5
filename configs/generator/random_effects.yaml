_target_: recovery.generators.RandomEffects
groups: 100
rows: 20                             # In each group, or [least, most].
beta: [3.0, 2.0]                     # The intercept, and the effect of x.
Sigma: [[20.0, 10.0], [10.0, 30.0]]  # Of the random intercept and slope, given V = 1.
effects: normal                      # Or nig or gal.
mu: 0.0                              # The skew: one number, or one for each effect.
nu: 1.0                              # V has variance 1 / nu.
noise: normal                        # Or nig or gal.
noise_sd: 1.0
noise_mu: 0.0
noise_nu: 1.0
