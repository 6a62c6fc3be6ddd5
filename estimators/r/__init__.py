"""Estimators that are written in R."""
