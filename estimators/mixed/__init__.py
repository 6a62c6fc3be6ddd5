"""`MixedModel`: one likelihood assembled from the other packages, its search, and its results."""
