"""Plots of fitted models and evaluations. Each takes an optional matplotlib Axes and returns the Axes it drew on."""

from bayesnb.plots.calibration_curves import calibration, reliability
from bayesnb.plots.class_densities import density
from bayesnb.plots.column_ranking import separation, separation_table
from bayesnb.plots.decision_curves import decision_curve
from bayesnb.plots.decision_regions import decision_map
from bayesnb.plots.learning_curves import learning_curve
from bayesnb.plots.nomograms import nomogram
from bayesnb.plots.prior_sensitivity import sensitivity
from bayesnb.plots.roc_curves import roc
from bayesnb.plots.row_evidence import evidence

__all__ = [
    "calibration",
    "decision_curve",
    "decision_map",
    "density",
    "evidence",
    "learning_curve",
    "nomogram",
    "reliability",
    "roc",
    "sensitivity",
    "separation",
    "separation_table",
]
