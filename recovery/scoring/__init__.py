"""Scoring one fit against its truth: estimands, curves, latent values and classes."""
