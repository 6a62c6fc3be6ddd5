"""The covariance of the residuals: constant, by level, or with a serial process."""
