"""Quadrature for NIG and GAL variables, which are normal variance-mean mixtures."""
