"""Small-sample corrections of a mixed model's tests and confidence intervals."""
