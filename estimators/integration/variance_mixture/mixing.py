"""The mixing variable V, which is gamma or else inverse Gaussian.

V has mean 1 and standard deviation |s|. The variable of integration is t = log(V) / s, and
W = (V - 1) / s. Both tend to a standard normal as s tends to 0, so every formula here is smooth
through the Gaussian limit.
"""

import math

from recovery.estimators.core.compiled import compiled
from recovery.estimators.core.likelihood import Array
from recovery.estimators.families.densities import digamma


@compiled
def compute_w(s: float, t: float) -> float:
    return math.expm1(s * t) / s if s else t


@compiled
def compute_log_prior(
    is_gamma: bool, s: float, t: float, w: float, v: float
) -> tuple[float, float, float]:
    """Return the log density of t without its constant, its derivative in s, and dW/ds."""
    x = s * t
    if abs(x) < 0.03:  # The closed forms suffer from cancellation, so use the series.
        remainder = (
            t * t * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040)))))
        )
        remainder_derivative = t**3 * (
            1 / 6 + x * (1 / 12 + x * (1 / 40 + x * (1 / 180 + x / 1008)))
        )
    else:
        remainder = (w - t) / s
        remainder_derivative = (t * w - 2 * remainder) / s if is_gamma else 0.0
    dw_ds = t * w - remainder
    if is_gamma:
        return -remainder, -remainder_derivative, dw_ds
    ratio = w / v
    return -0.5 * (x + w * ratio), ratio * (0.5 * t * w - dw_ds) - 0.5 * t, dw_ds


@compiled
def compute_gamma_constant(s: float) -> tuple[float, float]:
    """Return minus the error of Stirling's formula at nu = 1 / s^2, and its derivative in s."""
    tau = s * s
    if tau < 0.02:
        error = tau * (1 / 12 - tau**2 * (1 / 360 - tau**2 / 1260))
        return -error, -2 * s * (1 / 12 - tau**2 * (1 / 120 - tau**2 / 252))
    nu = 1 / tau
    error = math.lgamma(nu) - (nu - 0.5) * math.log(nu) + nu - 0.5 * math.log(2 * math.pi)
    return -error, 2 * nu / s * (digamma(nu) - math.log(nu) + 0.5 * tau)


@compiled
def find_posterior_mode(
    rb: float,
    bb: float,
    eigenvalues: Array,
    r_products: Array,
    b_products: Array,
    is_gamma: bool,
    s: float,
) -> tuple[float, float]:
    """Return the posterior mode of t under Gaussian noise, and the quadrature step for spacing 1.

    The first five arguments are the results of `compute_subject_products`. `d_w`, `d_wv` and so on
    are partial derivatives of the conditional log-likelihood.
    """
    t, low, high, curvature = 0.0, -math.inf, math.inf, 1.0
    d_w = d_ww = w = 0.0
    for _ in range(200):
        w = compute_w(s, t)
        v = 1 + s * w if s * t > -1 else math.exp(s * t)
        d_w, d_v, d_ww, d_wv, d_vv = rb - w * bb, 0.0, -bb, 0.0, 0.0
        for j in range(len(eigenvalues)):
            inverse = 1 / (1 + v * eigenvalues[j])
            residual = (r_products[j] - w * b_products[j]) * inverse
            precision = eigenvalues[j] * inverse
            d_w -= b_products[j] * v * residual
            d_v += 0.5 * (residual * residual - precision)
            d_ww += b_products[j] ** 2 * v * inverse
            d_wv -= b_products[j] * residual * inverse
            d_vv += precision * (0.5 * precision - residual * residual)
        score = v * (d_w + s * d_v)
        gradient = score - (w if is_gamma else 0.5 * (s + w + w / v))
        curvature = (v if is_gamma else 0.5 * (v + 1 / v)) - s * score
        curvature -= v * v * (d_ww + s * (2 * d_wv + s * d_vv))
        if gradient > 0:
            low = t
        else:
            high = t
        step = gradient / max(curvature, 1e-300)
        if gradient * step < 1e-4:
            t += step
            break
        max_step = 1.5 / max(abs(s), 1e-3)
        t += max(min(step, max_step), -max_step)
        if not low < t < high:
            t = (low + high) / 2
    # Even at a flat mode, the integrand varies on a scale of 1 in log V. An outlying subject
    # adds a narrower mode in the tail, where b W alone explains its residual.
    outlier_chi2 = min((d_w - w * d_ww) ** 2 / -d_ww, 60.0) if d_ww < 0 else 0.0
    return t, 1 / math.sqrt(max(curvature + 4 * s * s, (4 + 2 * outlier_chi2) * s * s) + 1e-2)
