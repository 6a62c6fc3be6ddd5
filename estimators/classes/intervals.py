"""The confidence intervals of a class model, whose competing modes need aligned labels."""

from dataclasses import replace
from typing import cast

import numpy as np

from recovery.estimators.classes.likelihood import ClassLikelihood
from recovery.estimators.core.multimodal import MultimodalIntervals
from recovery.estimators.core.search import Solution


class ClassIntervals(MultimodalIntervals):
    @property
    def subject_count(self) -> int:
        return cast(ClassLikelihood, self.solution.likelihood).design.panel.subject_count

    def align_classes(self, competitor: Solution) -> Solution:
        best, other = (cast(ClassLikelihood, x.likelihood) for x in (self.solution, competitor))
        design, class_order = best.design, best.class_order
        posterior = best.compute_posterior(self.solution.optimum.theta)
        weighted = (
            other.compute_posterior(competitor.optimum.theta) * design.panel.frequencies[:, None]
        )
        matches = design.structure.find_best_order(posterior.T @ weighted, design.allowed)
        aligned = class_order._replace(
            order=np.take(matches, class_order.order), baseline=matches[class_order.baseline_class]
        )
        return replace(competitor, likelihood=other.with_class_order(aligned))
