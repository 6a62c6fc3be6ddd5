"""Simulation and parameter-recovery studies: does this estimator get back the truth?"""

import sys

from recovery.contracts import (
    Curve,
    DataError,
    Estimates,
    ModelError,
    RecoveryError,
    Sample,
    StudyError,
    TrueCurve,
)
lazy from recovery import estimators, figures, generators, tables
lazy from recovery.api.assess import assess
lazy from recovery.api.check import check
lazy from recovery.api.find_size import find_size
lazy from recovery.api.fit import fit
lazy from recovery.api.merge import merge
lazy from recovery.api.replay import replay
lazy from recovery.api.report import report
lazy from recovery.api.run import run
lazy from recovery.api.summarise import summarise
lazy from recovery.reports.notebook import register_displays
lazy from recovery.results.results import Results, load

__all__ = [
    "Curve",
    "DataError",
    "Estimates",
    "ModelError",
    "RecoveryError",
    "Results",
    "Sample",
    "StudyError",
    "TrueCurve",
    "assess",
    "check",
    "estimators",
    "figures",
    "find_size",
    "fit",
    "generators",
    "load",
    "merge",
    "replay",
    "report",
    "run",
    "summarise",
    "tables",
]

if "IPython" in sys.modules:
    register_displays()
