"""Latent class and latent transition models.

Each item has a few *states*, and each class is in one state of each item: 0 or 1 by the Q matrix,
or one state for each class when classes are unrestricted. A *step* is one subject at one timepoint.
"""
