_target_: recovery.generators.SmoothLoadings
n: 200
timepoints: 8
loadings: [1.0, 1.4, 0.3]
curve: sine        # Or wave, bump, decay, line, or points {x: ..., y: ...}.
height: 2.0        # Multiplies the curve.
subject_sd: 1.0
timepoint_sd: 0.5
noise_sd: 0.1
