"""The critical values of a fit's confidence limits, by parameter and side."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from recovery.estimators.core.inference import (
    Cutoffs,
    Inference,
    compute_t_quantiles,
    convert_to_likelihood_root,
)
from recovery.estimators.core.likelihood import Array


@dataclass
class CriticalValues:
    """For limits at the level 1 - `alpha`, of parameters with `df` degrees of freedom.

    `se_ratios` are of the tests' standard errors to the likelihood's own. They widen a profile
    interval as they widen Wald's.
    """

    inference: Inference
    alpha: float
    df: Array
    se_ratios: Array
    is_robust: bool

    @property
    def normal_quantile(self) -> float:
        return round(NormalDist().inv_cdf(1 - self.alpha / 2), 14)

    def __getitem__(self, index: int) -> Cutoffs:
        return self._cutoffs[index]

    @cached_property
    def _cutoffs(self) -> list[Cutoffs]:
        df, ratios = np.nan_to_num(self.df, nan=np.inf, posinf=np.inf), self.se_ratios
        quantiles = compute_t_quantiles(df, self.alpha)
        roots = quantiles * ratios
        if not self.is_robust:
            roots = np.where(np.isinf(df), roots, convert_to_likelihood_root(roots, df * ratios**2))
        cutoffs = [
            Cutoffs((quantile, quantile), (root, root))
            for quantile, root in zip(quantiles.tolist(), roots.tolist(), strict=True)
        ]
        for index, (wald, root) in self.inference.compute_variance_cutoffs(self.alpha).items():
            ratio = float(ratios[index])
            cutoffs[index] = Cutoffs(wald, (ratio * root[0], ratio * root[1]))
        return cutoffs
