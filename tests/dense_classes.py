"""A class model's likelihood from named parameters, by scipy.stats and enumeration of all paths."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import expit, softmax


def compute_item_density(item, settings, params, label, y):
    """Return the density of the responses `y` in the class `label`, and 1 where they are NaN."""
    family, category_count = settings["family"], settings.get("categories")
    present, y = ~np.isnan(y), np.where(np.isnan(y), 0.5 if family == "beta" else 0, y)
    has_attributes = "q" in settings
    if has_attributes:
        pairs = zip(label, settings["q"], strict=True)
        state = int(all(digit == "1" for digit, is_required in pairs if is_required))
    state_suffix = f"_{state}" if has_attributes else f"[class={label}]"

    def compute_predictor(suffix="", shared_slope=False):
        slope = params[f"{item}.slope{'' if shared_slope else suffix}"]
        return params[f"{item}.intercept{suffix}"] + state * slope

    def get_location(name, inverse_link=lambda x: x):
        if has_attributes:
            return inverse_link(compute_predictor())
        return params[f"{item}.{name}{state_suffix}"]

    def get_shape(name):
        return params[f"{item}.{name}" + ("" if settings.get("shared", True) else state_suffix)]

    def compute_count_mass(values):
        mean = get_location("rate", np.exp)
        mass = stats.poisson.pmf(values, mean)
        if family in ("negbin", "zinb"):
            size = np.exp(get_shape("log_size"))
            mass = stats.nbinom.pmf(values, size, size / (size + mean))
        inflation = expit(get_shape("logit_zi")) if family in ("zip", "zinb") else 0
        return inflation * (values == 0) + (1 - inflation) * mass

    if family == "normal":
        density = stats.norm.pdf(y, get_location("mean"), get_shape("sigma"))
    elif family == "beta":
        density = stats.beta.pdf(y, get_location("shape1"), get_shape("shape2"))
    elif family == "binary":
        density = stats.bernoulli.pmf(y, get_location("probability", expit))
    elif family not in ("ordinal", "nominal"):
        total = compute_count_mass(np.arange(category_count)).sum() if category_count else 1
        density = compute_count_mass(y) / total
    elif not has_attributes:
        masses = [get_location(f"probability_{c}") for c in range(category_count)]
        density = np.array(masses)[y.astype(int)]
    elif family == "nominal":
        logits = [compute_predictor(f"_{c}") for c in range(1, category_count)]
        density = softmax([0, *logits])[y.astype(int)]
    else:
        logits = [compute_predictor(f"_{c}", shared_slope=True) for c in range(1, category_count)]
        density = -np.diff([1, *expit(logits), 0])[y.astype(int)]
    return np.where(present, density, 1)


def compute_class_probabilities(params, prefix, labels, covariates, subject_count):
    """Return shape (classes, subjects). Any later class without a logit is ruled out."""
    logits = np.zeros((len(labels), subject_count))
    for index, label in enumerate(labels[1:], 1):
        name = f"logit{prefix}{label} vs {labels[0]}]"
        logits[index] = params.get(name, -np.inf) + sum(
            params.get(f"{name}:{covariate}", 0) * values
            for covariate, values in covariates.items()
        )
    return softmax(logits, axis=0)


def compute_joint_densities(params, items, labels, waves, covariates):
    """Return the joint density of each path and subject. `waves` has a table for each timepoint."""
    subject_count, class_count = len(waves[0]), len(labels)

    def compute_wave_density(wave, label):
        by_item = [
            compute_item_density(item, settings, params, label, wave[item].to_numpy(float))
            for item, settings in items.items()
        ]
        return np.prod(by_item, axis=0)

    def compute_prior(prefix, wave_covariates):
        return compute_class_probabilities(params, prefix, labels, wave_covariates, subject_count)

    densities = [[compute_wave_density(wave, label) for label in labels] for wave in waves]
    initial = compute_prior("[class=", covariates[0])
    transitions = [
        [compute_prior(f"[from={label}][to=", wave_covariates) for label in labels]
        for wave_covariates in covariates[1:]
    ]
    joint = np.empty((class_count,) * len(waves) + (subject_count,))
    for path in product(range(class_count), repeat=len(waves)):
        joint[path] = initial[path[0]] * densities[0][path[0]]
        for t in range(1, len(waves)):
            joint[path] *= transitions[t - 1][path[t - 1]][path[t]] * densities[t][path[t]]
    return joint


def compute_subject_logliks(joint):
    return np.log(joint.reshape(-1, joint.shape[-1]).sum(axis=0))


def compute_posterior(joint):
    """Return a row for each subject and timepoint."""
    times = range(joint.ndim - 1)
    margins = np.array([joint.sum(axis=tuple(u for u in times if u != t)) for t in times])
    return (margins / margins.sum(axis=1, keepdims=True)).transpose(2, 0, 1).reshape(-1, len(joint))
