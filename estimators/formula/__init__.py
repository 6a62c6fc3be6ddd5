"""From lme4 formulas to matrices: `parse` gives terms, `variables` values, `columns` matrices.

A general model-matrix builder takes several times as long as a fit, so a formula is parsed once and
its matrices are then built by indexing.
"""
