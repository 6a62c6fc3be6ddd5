"""The status of a discrete model whose random effects are far larger than its errors."""

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.core.search import SAME_COARSE_MODE
from recovery.estimators.families.rows import HAS_LIMITS, NORMAL_CODE
from recovery.estimators.mixed.likelihood import ForwardPass, MixedLikelihood

#: The ratio of the effects' SD to the errors' above which it may be diverging.
_LARGE_RATIO = 10.0
#: The factor by which the errors are reduced to test that.
_REDUCTION = 100.0


def diagnose_large_effects(
    likelihood: MixedLikelihood, theta: Array, status: str
) -> tuple[str, str] | None:
    """Return the status and the cause if the likelihood is no lower without errors, or is flat."""
    forward, name = likelihood.run_forward(theta), likelihood.data.design.subjects.name
    effects = forward.integrand.rows[:, 1:-2]
    ratios = np.sqrt(np.vecdot(effects, effects))
    if not ratios.max() > _LARGE_RATIO:
        return None
    families = np.tile(likelihood.data.families, likelihood.class_count)
    is_discrete, data = families != NORMAL_CODE, likelihood.data
    # Censored rows share their error variance with exact ones, which bound it.
    has_exact_rows = data.levels.density_counts[data.levels.codes] > 0
    is_discrete &= ~np.tile(has_exact_rows, likelihood.class_count)
    if not (is_large := is_discrete & (ratios > _LARGE_RATIO)).any():
        return None
    remedy = f"Use fewer random effects, or fit one row for each {name} without them."
    min_loglik = likelihood.integrate(forward)[0].logliks.sum() - SAME_COARSE_MODE
    if _compute_limit(likelihood, forward, families, is_discrete) > min_loglik:
        return "not_converged", (
            f"The effects of {name} and the covariates determine the outcome without error, so "
            f"their variance has no finite estimate. {remedy}"
        )
    if likelihood.data.design.bases or likelihood.data.settings.has_markers:
        remedy = "Fix or leave out the level or marker with the largest loading or slope."
        if _compute_limit(likelihood, forward, families, is_large) > min_loglik:
            return "not_converged", (
                f"The effects of {name} determine some of the outcomes without error, so their "
                f"loading has no finite estimate. {remedy}"
            )
    if status in ("ok", "boundary"):
        return None
    return status, (
        f"The effects of {name} almost determine the outcome: their SD reaches "
        f"{ratios[is_large].max():.0f} on the latent scale, where the likelihood is nearly flat. "
        f"{remedy}"
    )


def _compute_limit(
    likelihood: MixedLikelihood, forward: ForwardPass, families: Array, mask: Array
) -> float:
    """Return the integral with almost no error in the rows that `mask` selects."""
    rows = forward.integrand.rows.copy()
    rows[mask, :-2] *= _REDUCTION
    rows[mask & HAS_LIMITS[families], -2:] *= _REDUCTION
    forward = forward._replace(integrand=forward.integrand._replace(rows=rows))
    return float(likelihood.integrate(forward)[0].logliks.sum())
