_target_: recovery.generators.Cohort
n: 500
beta: [0.424, -0.831, 0.234]  # Of age65, male and their product.
link: curvilinear             # Or linear, thresholds, {cuts: ...} or {y: ..., latent: ...}.
link_at: [2, 6, 12, 20]       # Outcomes at which the link is scored.
dropout: 0.17                 # Chance of leaving after a visit.
dropout_slope: 0.0            # Added to its log odds for each latent unit of the last outcome.
rounded: false
floor: null
ceiling: null
