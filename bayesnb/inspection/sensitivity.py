"""Sensitivity of the predictions to the scale of the priors."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnb.fitting import pipeline
from bayesnb.fitting.result import Fit
from bayesnb.fitting.settings import Settings
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.priors.belief import is_positive
from bayesnb.utils.exceptions import InputError, emit_warning


def compute_sensitivity(fit: Fit, settings: Settings, encoded: EncodedTable, factor: float) -> pd.DataFrame:
    """Refit with every prior scale multiplied and divided by `factor`, and compare the predictions for each row."""
    if not is_positive(factor) or factor <= 1:
        raise InputError(f"factor={factor!r} must be a number greater than 1.")
    training_data, settings = fit.require_training_rows("sensitivity").training, replace(settings, seed=fit.seed)
    rows, index = encoded.rows, encoded.index
    probabilities = fit.posterior.compute_mean(rows)
    predicted_classes = probabilities.argmax(axis=1)
    prediction_index = (np.arange(len(rows)), predicted_classes)
    table = pd.DataFrame(
        {"label": fit.classes[predicted_classes], "probability": probabilities[prediction_index]}, index
    )
    max_shift, changes_label = np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)
    for name, prior_scale in (("weaker", factor), ("stronger", 1 / factor)):
        refit = pipeline.fit_model(training_data, settings, prior_scale)
        if not refit.diagnostics.converged:
            emit_warning(
                f"The refit with {name} priors (factor={factor!r}) did not converge, so its probabilities are "
                "approximate. Use a smaller factor."
            )
        refit_probabilities = refit.posterior.compute_mean(rows)
        table[name], table[f"{name}_label"] = (
            refit_probabilities[prediction_index],
            fit.classes[refit_probabilities.argmax(axis=1)],
        )
        max_shift = np.maximum(max_shift, np.abs(refit_probabilities - probabilities).max(axis=1))
        changes_label = changes_label | (refit_probabilities.argmax(axis=1) != predicted_classes)
    return table.assign(max_shift=max_shift, changes_label=changes_label)
