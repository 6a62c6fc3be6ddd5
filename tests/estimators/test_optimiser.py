"""The optimiser and the search, on likelihoods whose maxima are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from recovery.contracts import ModelError
from recovery.estimators.core.bfgs_kernel import update_covariance
from recovery.estimators.core.likelihood import Likelihood, Parameter
from recovery.estimators.core.optimiser import start_optimisation, verify_maximum
from recovery.estimators.core.search import search_maximum
from support import compute_jacobian


class FunctionLikelihood(Likelihood):
    """The log-likelihood `function`, which is differentiated by complex steps."""

    def __init__(self, function, start, boundaries=()):
        self.function, self.start = function, np.array(start, float)
        self.boundaries = [np.array(indices) for indices in boundaries]

    @property
    def parameters(self):
        return [Parameter(f"x{k}", "real", "", f"x{k}") for k in range(len(self.start))]

    def evaluate(self, theta):
        steps = theta + 1e-30j * np.eye(len(theta))
        return self.function(theta), np.array([self.function(x).imag for x in steps]) * 1e30

    def compute_scores(self, theta):
        return self.evaluate(theta)[1][None]

    def transform_parameters(self, thetas, only=None):
        return thetas if only is None else thetas[:, [only]]


def maximise(function, *starts, boundaries=()):
    likelihoods = [FunctionLikelihood(function, start, boundaries) for start in starts]
    return search_maximum(likelihoods, identified=True)


@pytest.mark.parametrize("seed", range(10))
def test_a_quadratic_gives_its_maximum_and_inverse_information(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 9)
    axes, centre = np.linalg.qr(rng.normal(size=(size, size)))[0], rng.normal(size=size)
    information = axes * 10 ** rng.uniform(0, 6, size) @ axes.T
    optimum = maximise(
        lambda x: -(x - centre) @ information @ (x - centre) / 2, np.zeros(size)
    ).optimum
    assert optimum.converged
    assert not optimum.flat
    assert (optimum.theta - centre) @ information @ (optimum.theta - centre) < 1e-10
    assert_allclose(optimum.covariance @ information, np.eye(size), atol=1e-4)


def test_a_curved_ridge_is_followed_far_from_the_start():
    solution = maximise(lambda x: -100 * (x[1] - x[0] ** 2) ** 2 - (3 - x[0]) ** 2, [-1.2, 1])
    assert_allclose(solution.optimum.theta, [3, 9], atol=1e-4)
    assert solution.previous_segments
    hessian = compute_jacobian(
        lambda x: solution.likelihood.evaluate(x)[1], np.array([3.0, 9]), 1e-6
    )
    assert_allclose(solution.optimum.covariance, -np.linalg.inv(hessian), rtol=0.02)


def test_the_optimiser_leaves_a_saddle_point_with_zero_gradient():
    objective = FunctionLikelihood(
        lambda x: -9 * x[0] ** 2 - 9 * (x[1] ** 2 - 1) ** 2, [0, 0]
    ).evaluate
    optimum = verify_maximum(objective, start_optimisation(objective, np.zeros(2)))
    assert_allclose(np.abs(optimum.theta), [0, 1], atol=1e-6)


def test_a_flat_direction_is_reported_with_its_axis():
    optimum = maximise(lambda x: -50 * (x[0] + x[1] - 1) ** 2, [0, 0]).optimum
    [axis] = optimum.flat_axes.T
    assert optimum.converged
    assert axis[0] == pytest.approx(-axis[1], rel=1e-5)


def test_an_unbounded_likelihood_does_not_converge():
    assert not maximise(lambda x: x[0], [0]).optimum.converged


@pytest.mark.parametrize(("variance", "expected"), [(-0.2, 0.0), (0.2, 0.2)])
def test_a_maximum_is_moved_onto_a_boundary_only_if_it_lies_there(variance, expected):
    solution = maximise(lambda x: -50 * (x[0] ** 2 - variance) ** 2, [1], boundaries=[[0]])
    assert solution.on_boundary == (expected == 0)
    assert solution.optimum.theta[0] ** 2 == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_highest_mode_wins_and_its_starts_are_counted():
    solution = maximise(lambda x: -20 * (x[0] ** 2 - 1) ** 2 + x[0], [-1.1], [0.9], [1.2])
    assert solution.optimum.theta[0] == pytest.approx(max(np.roots([-80, 0, 80, 1])), abs=1e-6)
    assert (solution.starts, solution.starts_at_best) == (3, 2)


def test_an_unidentified_model_names_only_the_parameters_involved():
    class SumLikelihood(FunctionLikelihood):
        def compute_scores(self, theta):
            return np.array([[1.0, 1, 0], [2, 2, 1], [0, 0, 3]])

    with pytest.raises(ModelError, match=r"different values of x0, x1 fit"):
        search_maximum([SumLikelihood(lambda x: -((x[0] + x[1]) ** 2) - x[2] ** 2, [0, 0, 0])])


def test_the_bfgs_update_satisfies_the_secant_equation_and_skips_negative_curvature():
    step, decrease = np.array([1.0, 2, -1]), np.array([3.0, 1, 0.5])
    assert_allclose(update_covariance(np.eye(3), step, decrease) @ decrease, step)
    assert_allclose(update_covariance(np.eye(3), step, -decrease), np.eye(3))
