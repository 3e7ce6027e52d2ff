"""Labels that the remaining training rows contradict."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.fitting.result import Fit
from bayesnb.inspection.models import FittedModel, encode_labelled_rows, get_fit, hash_labelled_rows
from bayesnb.prediction.conformal import compute_loo_log_probabilities
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.exceptions import InputError
from bayesnb.utils.parallel import use_threads


def find_label_errors(model: FittedModel, X: Any = None, y: Any = None) -> pd.DataFrame:
    """Rank rows by how improbable their labels are, predicting each training row from the others.

    A low probability calls for a check of the record. It doesn't prove an error: where the classes overlap, some
    correct labels are improbable.

    Parameters
    ----------
    model : BayesianNB
        A fitted model that stores its training rows.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features), optional
        Rows to check, by default the training rows. Required if there were more than the 2,000 that a model stores.
    y : array-like of shape (n_samples,), optional
        Class labels of `X`.

    Returns
    -------
    table : DataFrame
        Indexed like the input rows, most suspect first: the `label` and its `probability`, and the most probable other
        class as `alternative`, with its `alternative_probability`.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesnb import BayesianNB, inspection
    >>> y = np.arange(60) % 2
    >>> X = np.random.default_rng(0).normal(np.outer(y, [3, 3]))
    >>> y[7] = 0
    >>> int(inspection.find_label_errors(BayesianNB(random_state=0).fit(X, y)).index[0])
    7
    """
    fit = get_fit(model)
    training_rows = fit.require_training_rows("find_label_errors")
    if (X is None) != (y is None):
        raise InputError("Pass X and y together, or omit both to check the training rows.")
    summary, stored_rows = training_rows.training.summary, training_rows.loo_evidence.rows
    if X is None and len(stored_rows) < fit.rows_seen:
        raise InputError(
            f"The model stores {len(stored_rows):,} of its {fit.rows_seen:,} training rows. "
            "Pass the training table as X and y."
        )
    with use_threads(model.n_jobs):
        log_probabilities = compute_loo_log_probabilities(training_rows.loo_evidence, fit.posterior.stacking_weights)
        if X is None:
            return _tabulate_labels(fit, log_probabilities, stored_rows.labels, summary.row_index)
        encoded = encode_labelled_rows(fit, X, y)
        # A row outside the stored sample is one of thousands, and barely affects its own prediction.
        log_proportion = np.log(training_rows.loo_evidence.class_proportions)[:, None]
        posterior = replace(fit.posterior, log_proportion=log_proportion.repeat(fit.posterior.draw_count, axis=1))
        predictions = np.log(np.maximum(posterior.compute_mean(encoded.rows), np.finfo(float).tiny))
    hashes, first_indices = np.unique(hash_labelled_rows(stored_rows), return_index=True)
    matches = pd.Index(hashes).get_indexer(hash_labelled_rows(encoded.rows))
    predictions[matches >= 0] = log_probabilities[first_indices[matches[matches >= 0]]]
    return _tabulate_labels(fit, predictions, encoded.rows.labels, encoded.index)


def _tabulate_labels(fit: Fit, log_probabilities: Floats, labels: Ints, index: pd.Index) -> pd.DataFrame:
    is_label = labels[:, None] == np.arange(len(fit.classes))
    alternatives = np.where(is_label, -np.inf, log_probabilities)
    columns = {
        "label": fit.classes[labels],
        "probability": np.exp(log_probabilities[is_label]),
        "alternative": fit.classes[alternatives.argmax(axis=1)],
        "alternative_probability": np.exp(alternatives.max(axis=1)),
    }
    return pd.DataFrame(columns, index).iloc[log_probabilities[is_label].argsort(kind="stable")]
