"""The likelihood of an extended mixed model from its reported values, by dense matrices and grids.

`generate_class_moments` assumes the formula `~ t + x + (1 + t | id)`, with or without the slope.
"""

import numpy as np
from scipy import special, stats
from scipy.interpolate import BSpline


def evaluate_link(params, name, y, knots=None):
    """Return h(y) and its derivative."""
    selected = params.filter(like=f"{name}.").rename(lambda key: key.partition(".")[2])
    if selected.empty:
        return y, np.ones(len(y))
    if "centre" in selected:
        return (y - selected["centre"]) / selected["scale"], np.full(len(y), 1 / selected["scale"])
    if "shape1" in selected:
        distribution = stats.beta(
            selected["shape1"], selected["shape2"], y.min() - 0.5, np.ptp(y) + 1
        )
        scale_factor = selected["rise"] / (distribution.cdf(y.max()) - distribution.cdf(y.min()))
        return selected["lowest"] + scale_factor * (
            distribution.cdf(y) - distribution.cdf(y.min())
        ), scale_factor * distribution.pdf(y)
    coefficients = selected["lowest"] + np.append(0, selected.filter(like="rise").cumsum())
    spline = BSpline([knots[0]] * 3 + list(knots) + [knots[-1]] * 3, coefficients, 3)
    return spline(y), spline.derivative()(y)


def generate_class_moments(params, data, classes):
    """Yield for each class the rows' means, the effects' covariance, and the rows' log prior."""

    def get_value(name, label):
        candidates = (f"{name}[class={label}]", f"{name}[class={label} vs 1]", name)
        return next((params[key] for key in candidates if key in params), 0.0)

    logits = np.array(
        [
            get_value("logit", k) + params.get(f"logit[class={k} vs 1]:x", 0) * data["x"]
            for k in classes
        ]
    )
    for label, prior in zip(classes, special.log_softmax(logits, axis=0), strict=True):
        means = (
            get_value("Intercept", label)
            + get_value("t", label) * data["t"]
            + params["x"] * data["x"]
        )
        covariance = get_value("cov[Intercept,t|id]", label)
        effect_covariance = [
            [get_value("var[Intercept|id]", label), covariance],
            [covariance, get_value("var[t|id]", label)],
        ]
        yield means.to_numpy(), np.array(effect_covariance), prior


def compute_gaussian_loglik(params, data, knots, classes=(1,), by=None):
    """`data` has a row for each value, with its `marker`. `by` selects the error variance."""
    h, derivatives = np.empty((2, len(data)))
    for name, rows in data.groupby("marker").indices.items():
        h[rows], derivatives[rows] = evaluate_link(
            params, name, data["y"].to_numpy()[rows], knots.get(name)
        )
    names = [f"var[residual:{x}]" for x in data[by]] if by else ["var[residual]"] * len(data)
    noise = params.reindex(names).fillna(1).to_numpy()
    marker_variances = params.reindex([f"var[{x}|id]" for x in data["marker"]]).fillna(0).to_numpy()
    t, marker, logs = data["t"].to_numpy(), data["marker"].to_numpy(), []
    for means, effect_covariance, prior in generate_class_moments(params, data, classes):
        logs.append([])
        for rows in data.groupby("id").indices.values():
            z = np.column_stack([np.ones(len(rows)), t[rows]])
            serial = np.minimum.outer(t[rows], t[rows])
            if "rate[process]" in params:
                serial = np.exp(-params["rate[process]"] * abs(t[rows, None] - t[rows]))
            covariance = (
                z @ effect_covariance @ z.T
                + params.get("var[process]", 0) * serial
                + np.diag(noise[rows])
            )
            covariance += marker_variances[rows] * (marker[rows, None] == marker[rows])
            residual = h[rows] - means[rows]
            deviance = (
                residual @ np.linalg.solve(covariance, residual)
                + np.linalg.slogdet(2 * np.pi * covariance)[1]
            )
            logs[-1].append(prior[rows[0]] - deviance / 2)
    return special.logsumexp(logs, axis=0).sum() + np.log(derivatives).sum()


def integrate_on_grid(compute_row_logs, groups, q, size=81):
    """Return each subject's log-likelihood, and its standard effects' posterior means.

    `compute_row_logs` maps points (nodes, q) to log densities (rows, nodes).
    """
    axis = np.linspace(-6.5, 6.5, size)
    nodes = np.stack(np.meshgrid(*[axis] * q), axis=-1).reshape(-1, q)
    logs = np.zeros((groups.max() + 1, len(nodes))) + special.log_softmax(-(nodes**2).sum(1) / 2)
    np.add.at(logs, groups, compute_row_logs(nodes))
    return special.logsumexp(logs, axis=1), special.softmax(logs, axis=1) @ nodes


def compute_penalised_basis(x, k=10):
    """Return the thin-plate basis by its definition, scaled as for the reported variance."""
    knots = np.unique(x)
    eigenvalues, eigenvectors = np.linalg.eigh(abs(knots[:, None] - knots) ** 3)
    kept = np.argsort(-abs(eigenvalues))[:k]
    null_space = np.linalg.svd(np.array([knots**0, knots]) @ eigenvectors[:, kept])[2][2:].T
    penalties, rotation = np.linalg.eigh(null_space.T * eigenvalues[kept] @ null_space)
    weights = eigenvectors[:, kept] @ null_space @ rotation / penalties**0.5
    basis = abs(x[:, None] - knots) ** 3 @ weights
    basis -= basis.mean(axis=0)
    return basis / np.sqrt((basis**2).sum() / len(x))
