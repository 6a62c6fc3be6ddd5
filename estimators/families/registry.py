"""The registered families."""

from recovery.estimators.families import (
    beta,
    binomial,
    count,
    dispersed_count,
    interval,
    nominal,
    normal,
    ordinal,
)
from recovery.estimators.families.item_family import ItemFamily
from recovery.estimators.families.row_family import RowFamily

# Append new families: the order sets the codes of row families and the order of their draws.
FAMILIES: tuple[RowFamily | ItemFamily, ...] = (
    normal.NormalRows(),
    interval.IntervalRows(),
    binomial.BinomialRows(),
    count.PoissonRows(),
    binomial.LargeBinomialRows(),
    interval.LogisticIntervalRows(),
    dispersed_count.DispersedCountRows("negbin", is_overdispersed=True),
    dispersed_count.DispersedCountRows("zip", is_zero_inflated=True),
    dispersed_count.DispersedCountRows("zinb", is_overdispersed=True, is_zero_inflated=True),
    beta.BetaRows(),
    binomial.BinaryItem(),
    ordinal.OrdinalItem(),
    nominal.NominalItem(),
    count.CountItem("poisson"),
    count.CountItem("negbin", is_overdispersed=True),
    count.CountItem("zip", is_zero_inflated=True),
    count.CountItem("zinb", is_overdispersed=True, is_zero_inflated=True),
    normal.NormalItem(),
    beta.BetaItem(),
)

#: Indexed by code.
ROW_FAMILIES = tuple(family for family in FAMILIES if isinstance(family, RowFamily))
ITEM_FAMILIES = {family.name: family for family in FAMILIES if isinstance(family, ItemFamily)}
#: Indexed by code. Several item families can have the same kernels.
ITEM_KERNELS = tuple(dict.fromkeys(family.kernels for family in ITEM_FAMILIES.values()))
