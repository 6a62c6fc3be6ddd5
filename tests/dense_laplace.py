"""The Laplace approximation by dense matrices, with derivatives from polynomial interpolation."""

import numpy as np

_STEPS = np.linspace(-0.15, 0.15, 9)


def integrate_by_laplace(compute_logs, offsets, columns):
    """Integrate standard normal effects u out of rows whose predictors are offsets + columns u.

    `compute_logs` gives the log densities at predictors with a row for each row. Returns the log
    integral, and at second order the effects' means, and the rows' curvatures and scores there.
    """

    def differentiate(effects):
        logs = compute_logs((offsets + columns @ effects)[:, None] + _STEPS)
        return np.polynomial.polynomial.polyfit(_STEPS, logs.T, 8)[:4] * [[1], [1], [2], [6]]

    mode = np.zeros(columns.shape[1])
    for _ in range(100):
        logs, first, second, third = differentiate(mode)
        precision = np.eye(len(mode)) - columns.T * second @ columns
        step = np.linalg.solve(precision, first @ columns - mode)
        if np.abs(step).max() < 1e-9:
            break
        mode += step / max(1, np.abs(columns @ step).max())
    covariance = np.linalg.inv(precision)
    skew = third * np.vecdot(columns @ covariance, columns) / 2
    shift = covariance @ (skew @ columns)
    loglik = logs.sum() - mode @ mode / 2 - np.linalg.slogdet(precision)[1] / 2
    scores = first + skew + second * (columns @ shift)
    return loglik, mode + shift, -differentiate(mode + shift)[2], scores
