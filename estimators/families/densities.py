"""The compiled kernels of a class model's item, in any registered family."""

from recovery.estimators.core.compiled import compiled
from recovery.estimators.families.dispatch import build_dispatcher
from recovery.estimators.families.registry import ITEM_KERNELS
from recovery.estimators.families.special import compute_digamma

#: Each is called as `function(code, arguments)`, in compiled code only. See `ItemKernels`.
compute_terms = build_dispatcher([kernels.compute_terms for kernels in ITEM_KERNELS])
initialise_parameters = build_dispatcher([kernels.initialise for kernels in ITEM_KERNELS])
#: For kernels outside this package.
digamma = compiled(compute_digamma)
