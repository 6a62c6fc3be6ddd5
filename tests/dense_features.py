"""The model of a `FeatureCase` from a fit's reported parameters, by dense matrices and grids."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import dense_mixtures
import dense_process
from dense_laplace import integrate_by_laplace
from feature_cases import SMOOTH_DIMENSION, TRIAL_COUNT
from recovery.estimators.mixed.combinations import Feature


class DensePosterior(NamedTuple):
    """`means` and `variances` are of each subject's effects. `errors` are by row."""

    loglik: float
    class_probabilities: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    errors: np.ndarray


class DenseModel:
    """`rows` has one row for each observed value `y` of each `marker`, in the order of the fit."""

    def __init__(self, case, fit, data):
        self.case, self.params, self.knots = case, fit.params, fit.knots
        self.kinds = case.outcome_kinds
        tables = [data.assign(y=data[name], marker=name) for name in self.kinds]
        self.rows = pd.concat(tables, ignore_index=True).dropna(subset="y").reset_index(drop=True)
        self.labels = [1, 2] if Feature.CLASSES in case else [1]
        self.effect_names = case.effect_names + list(self.kinds) * case.has_marker_effects

    def compute_posterior(self):
        """Sum over the classes and the nodes of the integral that the model needs."""
        needs_grid = self._is_discrete or self._has_shape("residual")
        integrate = self._integrate_effects if needs_grid else self._integrate_mixing
        if self._uses_laplace:
            loglik, means, _, errors = self._laplace_posterior
            means = means[: self._subject_codes.max() + 1, None]
            return DensePosterior(loglik, np.ones_like(means), means, np.nan * means, errors)
        logs, means, squares, errors = map(np.array, zip(*map(integrate, self.labels), strict=True))
        logs += np.log([self.params.get(f"share[class={k}]", 1) for k in self.labels])[:, None]
        weights = special.softmax(logs, axis=0)
        means, squares = ((weights[..., None] * x).sum(axis=0) for x in (means, squares))
        loglik = (
            special.logsumexp(logs, axis=0).sum()
            + np.log(self._transformed[1][~self._is_censored]).sum()
        )
        errors = (weights[:, self._subject_codes] * errors).sum(axis=0)
        return DensePosterior(loglik, weights.T, means, squares - means**2, errors)

    def compute_smooth_posterior(self):
        """Return the smooth's mean and SD at the rows, given all but the coefficients."""
        v, variance = self.rows["v"].to_numpy(), self.params["var[s(v)]"]
        basis = np.c_[self._smooth_basis * variance**0.5, stats.zscore(v)]
        if self._uses_laplace:
            _, means, precision, _ = self._laplace_posterior
            penalised, size = self._smooth_basis.shape[1], basis.shape[1]
            curve = self._smooth_basis @ means[-penalised:]
            covariance = np.linalg.inv(precision)[len(means) - penalised :][:size, :]
            covariance = covariance[:, len(means) - penalised :][:, :size]
            line = basis[:, -1] * self.params["s(v).linear"]
            return curve + line, np.vecdot(basis @ covariance, basis) ** 0.5
        columns = np.c_[basis, np.ones(len(v)), self.rows[["x", "t"]]]
        covariance = self._compute_joint_covariance(1) - basis[:, :-1] @ basis[:, :-1].T
        weighted = np.linalg.solve(covariance, columns).T
        penalty = np.diag(np.arange(columns.shape[1]) < SMOOTH_DIMENSION - 2)
        inverse = np.linalg.inv(weighted @ columns + penalty)[: basis.shape[1]]
        outcome = self._transformed[0] - self._get_offset(self.rows)
        variances = np.vecdot(basis @ inverse[:, : basis.shape[1]], basis)
        return basis @ inverse @ weighted @ outcome, variances**0.5

    def simulate_outcomes(self, index, label, size, rng):
        """Draw outcomes of new subjects in class `label` with the covariates of row `index`."""
        row = self.rows.iloc[[index]]
        marker, level = row["marker"].item(), self._noise_names[index]
        latent = self.compute_means(row, label).item()
        if Feature.SMOOTH in self.case:
            latent += self.compute_smooth_posterior()[0][index]
        effects = self._draw_mixture("id", *self._get_effect_distribution(label), size, rng)
        latent += effects @ self._effect_columns[index]
        variance = self._process_covariance[index, index] + self._grouping_covariance[index, index]
        latent += rng.normal(0, variance**0.5, size)
        if self.kinds[marker] == self.case.family:
            return self._compute_count_means(marker, latent)
        mu, scale = self._get_noise_distribution(level)
        latent += self._draw_mixture("residual", [mu], [[scale]], size, rng)[:, 0]
        if self.kinds[marker] == "thresholds":
            return np.searchsorted(self.params.filter(like=f"{marker}.cut"), latent)
        y = self.rows.loc[self.rows["marker"] == marker, "y"]
        is_linear = self.kinds[marker] in (None, "linear")
        grid = np.array([-1e4, 1e4]) if is_linear else np.linspace(y.min(), y.max(), 2000)
        values, _ = dense_process.evaluate_link(self.params, marker, grid, self.knots.get(marker))
        is_censored = Feature.CENSORING in self.case and marker != "b"
        return np.interp(latent, values, grid).clip(self.case.lower_limit if is_censored else None)

    def _integrate_mixing(self, label):
        """Given V, the rows of a subject are normal. Shared effects make all rows one unit."""
        if self.case.features & {Feature.SMOOTH, Feature.GROUPINGS, Feature.REML}:
            return self._integrate_jointly(label)
        mu, scale = self._get_effect_distribution(label)
        nodes, log_weights = np.ones(1), np.zeros(1)
        if self._has_shape("id"):
            nu = self.params["nu[id]"]
            nodes, log_weights = dense_mixtures.build_mixing_rule(self.case.distribution, nu)
        residuals = self._transformed[0] - self.compute_means(self.rows, label)
        prior_means, prior_covariances = np.outer(nodes - 1, mu), nodes[:, None, None] * scale
        results, errors = [], np.empty(len(residuals))
        for rows in self.rows.groupby("id").indices.values():
            z, noise = self._effect_columns[rows], self._noise_variances[rows]
            within = self._process_covariance[np.ix_(rows, rows)] + np.diag(noise)
            covariances = z @ prior_covariances @ z.T + within
            deviations, precisions = residuals[rows] - prior_means @ z.T, np.linalg.inv(covariances)
            solved = np.matvec(precisions, deviations)
            deviances = (
                np.vecdot(deviations, solved) + np.linalg.slogdet(2 * np.pi * covariances)[1]
            )
            logs, cross = log_weights - deviances / 2, prior_covariances @ z.T
            weights, means = special.softmax(logs), prior_means + np.matvec(cross, solved)
            variances = (prior_covariances - cross @ precisions @ cross.mT).diagonal(0, 1, 2)
            results.append(
                (special.logsumexp(logs), weights @ means, weights @ (means**2 + variances))
            )
            errors[rows] = noise * (weights @ solved)
        return *map(np.array, zip(*results, strict=True)), errors

    def _integrate_jointly(self, label):
        residuals = self._transformed[0] - self.compute_means(self.rows, label)
        fixed = np.c_[np.ones(len(residuals)), self.rows[["x", "t"]]]
        if Feature.SMOOTH in self.case:
            fixed = np.c_[fixed, stats.zscore(self.rows["v"])]
            residuals -= fixed[:, -1] * self.params["s(v).linear"]
        covariance = self._compute_joint_covariance(label)
        solved = np.linalg.solve(covariance, np.c_[residuals, fixed])
        deviance = residuals @ solved[:, 0] + np.linalg.slogdet(2 * np.pi * covariance)[1]
        if Feature.REML in self.case:
            deviance += np.linalg.slogdet(fixed.T @ solved[:, 1:] / (2 * np.pi))[1]
        sums = self._sum_by_subject(self._effect_columns * solved[:, :1])
        means = sums @ self._get_effect_distribution(label)[1]
        logs = np.full(len(means), -deviance / 2 / len(means))
        return logs, means, np.full_like(means, np.nan), self._noise_variances * solved[:, 0]

    def _integrate_effects(self, label):
        """Given the effects, the rows are independent."""
        nodes, log_weights = self._build_effect_rule(label)
        latent = self.compute_means(self.rows, label)[:, None] + self._effect_columns @ nodes.T
        row_logs, errors = np.empty((2, *latent.shape))
        for (marker, level), rows in self.rows.groupby(
            ["marker", self._noise_names]
        ).indices.items():
            row_logs[rows], errors[rows] = self._evaluate_rows(marker, level, rows, latent[rows])
        logs = self._sum_by_subject(row_logs) + log_weights
        weights = special.softmax(logs, axis=1)
        errors = np.vecdot(weights[self._subject_codes], errors)
        return special.logsumexp(logs, axis=1), weights @ nodes, weights @ nodes**2, errors

    @property
    def _is_discrete(self):
        return {"thresholds", self.case.family} & {*self.kinds.values()} or self._is_censored.any()

    @cached_property
    def _is_censored(self):
        is_low = (self.rows["y"] <= self.case.lower_limit) & (self.rows["marker"] != "b")
        return is_low.to_numpy() & (Feature.CENSORING in self.case)

    @property
    def _uses_laplace(self):
        return self._is_discrete and self.case.features & {Feature.SMOOTH, Feature.GROUPINGS}

    @cached_property
    def _laplace_posterior(self):
        """The log-likelihood, the effects' means, a precision and the errors, for one outcome.

        The precision is of the standardised effects, and then of the fixed effects.
        """
        rows, latent = self.rows, self.compute_means(self.rows, 1)
        fixed = np.c_[np.ones(len(rows)), rows[["x", "t"]]]
        blocks = {"Intercept|id": pd.get_dummies(rows["id"])}
        if Feature.GROUPINGS in self.case:
            blocks["Intercept|rater"] = pd.get_dummies(rows["rater"])
        if Feature.SMOOTH in self.case:
            blocks["s(v)"], fixed = self._smooth_basis, np.c_[stats.zscore(rows["v"]), fixed]
            latent = latent + fixed[:, 0] * self.params["s(v).linear"]
        sds = np.concatenate(
            [[self.params[f"var[{name}]"] ** 0.5] * x.shape[1] for name, x in blocks.items()]
        )

        def compute_logs(points):
            return self._evaluate_rows("y", "residual", np.arange(len(rows)), points)[0]

        columns = np.hstack([*blocks.values()]) * sds
        loglik, means, weights, errors = integrate_by_laplace(compute_logs, latent, columns)
        errors *= self.params.get("var[residual]", 1)
        joint = np.c_[columns, fixed]
        precision = joint.T * weights @ joint + np.diag(np.arange(joint.shape[1]) < len(sds))
        return loglik, means * sds, precision, errors

    def _build_effect_rule(self, label):
        mu, scale = self._get_effect_distribution(label)
        if self._has_shape("id"):
            axis, step = np.linspace(-25, 25, 1001, retstep=True)
            shape = mu.item(), scale.item(), self.params["nu[id]"]
            logs = dense_mixtures.compute_log_density(self.case.distribution, axis, *shape)
            return axis[:, None], logs + np.log(step)
        eigenvalues, eigenvectors = np.linalg.eigh(scale)
        axis = np.linspace(-6.5, 6.5, {1: 301, 2: 81, 3: 35}[len(mu)])
        nodes = np.stack(np.meshgrid(*[axis] * len(mu)), axis=-1).reshape(-1, len(mu))
        factor = eigenvectors * eigenvalues.clip(0) ** 0.5
        return nodes @ factor.T, special.log_softmax(-(nodes**2).sum(axis=1) / 2)

    def _evaluate_rows(self, marker, level, rows, latent):
        """Return the log densities and the mean errors of `rows`, given each `latent` value."""
        kind, y = self.kinds[marker], self._transformed[0][rows, None]
        if kind == self.case.family:
            means = self._compute_count_means(marker, latent)
            if kind == "poisson":
                return stats.poisson.logpmf(y, means), y - means
            return stats.binom.logpmf(y, TRIAL_COUNT, means), y - TRIAL_COUNT * means
        mu, variance = self._get_noise_distribution(level)
        if kind == "thresholds":
            cuts = np.r_[-np.inf, self.params.filter(like=f"{marker}.cut"), np.inf]
            ranks = np.searchsorted(
                self.rows.loc[self.rows["marker"] == marker, "y"].drop_duplicates().sort_values(), y
            )
            low, high = ((cuts[ranks + k] - latent) / variance**0.5 for k in (0, 1))
            probabilities = special.ndtr(np.minimum(high, -low)) - special.ndtr(
                np.minimum(low, -high)
            )
            differences = np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)
            errors = (variance / (2 * np.pi)) ** 0.5 * differences / (probabilities + 1e-300)
            return np.log(probabilities + 1e-300), errors
        if not self._has_shape("residual"):
            logs = stats.norm.logpdf(y, latent, variance**0.5)
            log_masses, is_censored = (
                special.log_ndtr((y - latent) / variance**0.5),
                self._is_censored[rows, None],
            )
            errors = np.where(is_censored, -variance * np.exp(logs - log_masses), y - latent)
            return np.where(is_censored, log_masses, logs), errors
        shape = mu, variance, self.params["nu[residual]"]
        logs = dense_mixtures.compute_log_density(self.case.distribution, y - latent, *shape)
        return logs, y - latent

    def _compute_count_means(self, marker, latent):
        """Return the mean of a Poisson count, or the probability of a binomial trial."""
        if Feature.MARKERS in self.case:
            latent = self.params[f"{marker}.intercept"] + self.params[f"{marker}.slope"] * latent
        return np.exp(latent) if self.case.family == "poisson" else special.expit(latent)

    def compute_means(self, rows, label):
        """Return the parametric part of the linear predictor."""
        names = f"Intercept[class={label}]", f"Intercept[class={label} vs 1]", "Intercept"
        intercept = next((self.params[name] for name in names if name in self.params), 0.0)
        slopes = self.params[["x", "t"]].to_numpy()
        return intercept + rows[["x", "t"]].to_numpy() @ slopes + self._get_offset(rows)

    def _get_offset(self, rows):
        return rows["w"].to_numpy() * (Feature.OFFSET in self.case)

    def _has_shape(self, group):
        return np.isfinite(self.params.get(f"nu[{group}]", np.inf))

    def _get_effect_distribution(self, label):
        """Return mu and Sigma, which are 0 and the covariance for normal effects."""

        def get_value(prefix, *names):
            keys = [f"{prefix}[{','.join(order)}|id]" for order in (names, names[::-1])]
            keys += [f"{key}[class={label}]" for key in keys]
            return next((self.params[key] for key in keys if key in self.params), 0.0)

        names, has_shape = self.effect_names, self._has_shape("id")
        diagonal, other = ("Sigma", "Sigma") if has_shape else ("var", "cov")
        scale = [
            [get_value(diagonal, a) if a == b else get_value(other, a, b) for a in names]
            for b in names
        ]
        return np.array([get_value("mu", x) if has_shape else 0 for x in names]), np.array(scale)

    def _get_noise_distribution(self, level):
        if self._has_shape("residual"):
            return self.params[f"mu[{level}]"], self.params[f"Sigma[{level}]"]
        is_unit = self.kinds.get("y") and level in ("residual", "residual:p")
        return 0.0, 1.0 if is_unit else self.params[f"var[{level}]"]

    def _draw_mixture(self, group, mu, scale, size, rng):
        mixing = np.ones((size, 1))
        if self._has_shape(group):
            arguments = self.case.distribution, self.params[f"nu[{group}]"]
            mixing = dense_mixtures.create_mixing_distribution(*arguments).rvs((size, 1), rng)
        return (mixing - 1) * mu + mixing**0.5 * rng.multivariate_normal(
            np.zeros(len(mu)), scale, size
        )

    def _compute_joint_covariance(self, label):
        z, scale = self._effect_columns, self._get_effect_distribution(label)[1]
        covariance = self._match_rows("id") * (z @ scale @ z.T + self._process_covariance)
        if Feature.SMOOTH in self.case:
            covariance += self.params["var[s(v)]"] * self._smooth_basis @ self._smooth_basis.T
        return covariance + self._grouping_covariance + np.diag(self._noise_variances)

    def _match_rows(self, grouping):
        codes = self.rows.groupby(grouping.split(":")).ngroup().to_numpy()
        return codes[:, None] == codes

    def _sum_by_subject(self, values):
        return (np.arange(self._subject_codes.max() + 1)[:, None] == self._subject_codes) @ values

    @cached_property
    def _subject_codes(self):
        return self.rows.groupby("id").ngroup().to_numpy()

    @cached_property
    def _transformed(self):
        """The outcomes under their continuous links, and the derivatives."""
        values, derivatives = self.rows["y"].to_numpy().copy(), np.ones(len(self.rows))
        for marker, rows in self.rows.groupby("marker").indices.items():
            if self.kinds[marker] not in ("thresholds", self.case.family):
                values[rows], derivatives[rows] = dense_process.evaluate_link(
                    self.params, marker, values[rows], self.knots.get(marker)
                )
        return values, derivatives

    @cached_property
    def _effect_columns(self):
        x, loadings = (
            self.rows["x"],
            np.where(self.rows["item"] == "j", self.params.get("f[j]", 1), 1),
        )
        columns = {"Intercept": np.ones(len(x)), "x": x, "f": loadings, "f:x": loadings * x}
        columns |= {name: self.rows["marker"] == name for name in self.kinds}
        return np.column_stack([columns[name] for name in self.effect_names])

    @cached_property
    def _noise_names(self):
        names = pd.Series("residual", self.rows.index)
        for feature, column in ((Feature.MARKERS, "marker"), (Feature.NOISE_BY, "g")):
            names = names + ":" + self.rows[column] if feature in self.case else names
        return names

    @cached_property
    def _noise_variances(self):
        variances = {x: self._get_noise_distribution(x)[1] for x in self._noise_names.unique()}
        return self._noise_names.map(variances).to_numpy()

    @cached_property
    def _process_covariance(self):
        """Between any two rows, if they were of one subject."""
        t, rate = self.rows["t"].to_numpy(), np.nan_to_num(self.params.get("rate[process]", 0))
        is_brownian = self.case.process == "bm"
        kernel = np.minimum.outer(t, t) if is_brownian else np.exp(-rate * abs(t[:, None] - t))
        return self.params.get("var[process]", 0) * kernel

    @cached_property
    def _grouping_covariance(self):
        name = self.case.second_grouping
        return self.params.get(f"var[Intercept|{name}]", 0) * self._match_rows(name)

    @cached_property
    def _smooth_basis(self):
        return dense_process.compute_penalised_basis(self.rows["v"].to_numpy(), SMOOTH_DIMENSION)
