"""Checks of a study against ranges and baselines, at a stated family-wise type I error rate."""
