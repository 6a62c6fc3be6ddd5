"""The compiled log density of a mixed model's row, in any registered family."""

from recovery.estimators.families.dispatch import build_dispatcher
from recovery.estimators.families.registry import ROW_FAMILIES

#: `compute_row_terms(code, (residual, first, second))`, in compiled code only. See `RowFamily`.
compute_row_terms = build_dispatcher([family.get_kernel() for family in ROW_FAMILIES])
