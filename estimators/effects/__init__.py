"""The linear predictor: its columns, groupings, loadings and the shapes of its effects."""
