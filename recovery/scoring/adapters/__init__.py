"""Converting what an estimator returns into `Estimates`."""
