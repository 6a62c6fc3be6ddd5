"""NIG and GAL likelihoods from their textbook forms, by SciPy's adaptive quadrature."""

import numpy as np
from scipy import stats
from scipy.integrate import quad_vec
from scipy.special import gammaln, kve


def create_mixing_distribution(kind, nu):
    return stats.invgauss(1 / nu, scale=nu) if kind == "nig" else stats.gamma(nu, scale=1 / nu)


def build_mixing_rule(kind, nu):
    """Return nodes of V and their log weights, by the trapezoid rule in log V."""
    distribution = create_mixing_distribution(kind, nu)
    log_nodes, step = np.linspace(*np.log(distribution.ppf([1e-11, 1 - 1e-11])), 150, retstep=True)
    return np.exp(log_nodes), distribution.logpdf(np.exp(log_nodes)) + log_nodes + np.log(step)


def compute_log_density(kind, e, mu, variance, nu):
    """Return the log density of (V - 1) mu + sqrt(V variance) z, in its Bessel form."""
    x = e + mu
    if kind == "nig":
        alpha, delta = np.sqrt(nu / variance + mu**2 / variance**2), np.sqrt(nu * variance)
        radius = np.hypot(delta, x)
        bessel = np.log(kve(1, alpha * radius)) - alpha * radius
        return np.log(alpha * delta / np.pi / radius) + nu + mu * x / variance + bessel
    rate, distance = np.sqrt(mu**2 + 2 * nu * variance), np.maximum(np.abs(x), 1e-300)
    bessel = np.log(kve(nu - 0.5, rate * distance / variance)) - rate * distance / variance
    constant = np.log(2) + nu * np.log(nu) - gammaln(nu) - 0.5 * np.log(2 * np.pi * variance)
    return constant + (nu - 0.5) * np.log(distance / rate) + mu * x / variance + bessel


def integrate_over_mixing(kind, residual, z, mu, scale, noise, nu):
    """Return the log-likelihood, E[(U, V)] and E[(U, V)^2] of a group with normal noise."""
    distribution, n = create_mixing_distribution(kind, nu), len(residual)
    eigenvalues, eigenvectors = np.linalg.eigh(z @ scale @ z.T)
    eigenvalues, rotated_residual, rotated_z = (
        eigenvalues.clip(0),
        eigenvectors.T @ residual,
        eigenvectors.T @ z,
    )

    def compute_terms(log_v):
        v = np.exp(log_v)
        deviations, variances = rotated_residual - (v - 1) * rotated_z @ mu, v * eigenvalues + noise
        log = -0.5 * (
            n * np.log(2 * np.pi) + np.log(variances).sum() + (deviations**2 / variances).sum()
        )
        gain = v * scale @ rotated_z.T / variances
        mean = np.append((v - 1) * mu + gain @ deviations, v)
        variance = np.append(np.diag(v * scale - v * gain @ rotated_z @ scale), 0)
        return log + distribution.logpdf(v) + log_v, np.r_[1, mean, mean**2 + variance]

    return _integrate_moments(compute_terms, np.r_[-300, -50, -15, np.linspace(-6, 6, 25), 9])


def integrate_over_effect(kind, residual, z, compute_log_prior, mu, variance, nu):
    """Return the log-likelihood, E[U] and E[U^2] of a group with one effect."""

    def compute_terms(u):
        log = compute_log_density(
            kind, residual - z * u, mu, variance, nu
        ).sum() + compute_log_prior(u)
        return log, np.array([1, u, u * u])

    return _integrate_moments(compute_terms, np.sort(np.r_[-60, (residual + mu) / z, 60]))


def _integrate_moments(compute_terms, points):
    peak = max(compute_terms(point + 1e-3)[0] for point in points)

    def evaluate_integrand(x):
        log, values = compute_terms(x)
        return np.exp(log - peak) * values

    sums, _ = quad_vec(evaluate_integrand, points[0], points[-1], epsrel=1e-10, points=points[1:-1])
    return peak + np.log(sums[0]), *np.split(sums[1:] / sums[0], 2)
