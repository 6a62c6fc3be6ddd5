"""Integration over the random effects, in closed form or by quadrature."""
