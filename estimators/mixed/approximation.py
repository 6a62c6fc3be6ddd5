"""The choice between quadrature and the Laplace approximation, for discrete rows."""

from recovery.contracts import ModelError
from recovery.estimators.effects.design import Design
from recovery.estimators.effects.groups import GroupStructure
from recovery.estimators.integration.gauss_hermite import MAX_EFFECTS
from recovery.estimators.mixed.settings import Approximation, Settings


def select_approximation(
    settings: Settings, design: Design, groups: GroupStructure
) -> Approximation:
    """The choice depends on the model and the nesting, and not on the size of the data."""
    obstacle = find_quadrature_obstacle(design, groups)
    if not design.random or (settings.approximation != "laplace" and not obstacle):
        return "quadrature"
    if settings.classes:
        raise ModelError(
            f"classes with a discrete outcome need quadrature, {obstacle or 'not laplace'}. "
            + ("Use fewer." if obstacle else "Leave approximation out.")
        )
    if settings.approximation == "quadrature":
        raise ModelError(f"approximation=quadrature is refused, {obstacle}. Use auto or laplace.")
    return "laplace"


def find_quadrature_obstacle(design: Design, groups: GroupStructure) -> str:
    """Return why the integral has too many dimensions for quadrature, or an empty string."""
    if groups.has_shared_effects:
        shared = groups.crossed[0].name if groups.crossed else design.splines[0].name
        return f"since the effects of {shared} join all rows in one integral"
    if len(groups.chain) > 2:
        return f"which allows 2 nested groupings, and the model has {len(groups.chain)}"
    if len(design.random) > MAX_EFFECTS:
        return f"which allows {MAX_EFFECTS} random effects, and the model has {len(design.random)}"
    return ""
