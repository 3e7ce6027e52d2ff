"""Update of a fitted model for a new site, from a few labelled rows.

First, each numeric column whose class means have moved gets an offset. Then, with e the model's evidence and π the
proportions of the new rows, the labels update

    p(k | x) = softmax_k(ln π_k + a_k + b e_k),    a_k ~ Normal(0, INTERCEPT_SD),    ln b ~ Normal(0, LOG_SLOPE_SD)

Each posterior draw gets its own a and b, from a Laplace approximation given that draw's evidence.
"""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats

from bayesnb.data.rows import Rows
from bayesnb.export.columns import get_supports
from bayesnb.fitting.result import Fit, Recalibration
from bayesnb.inspection.grids import compute_log_moments
from bayesnb.inspection.models import FittedModel, encode_labelled_rows, get_fit
from bayesnb.inspection.shift import ClassMoments, average_residuals
from bayesnb.prediction.conformal import ConformalCalibration
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.proportions import ClassPrior, estimate_class_proportions
from bayesnb.utils.arrays import Bools, Floats, create_rng, divide_or_zero, log_normalise
from bayesnb.utils.exceptions import BayesNBWarning
from bayesnb.utils.parallel import use_threads
from bayesnb.utils.softmax import fit_softmax

INTERCEPT_SD, LOG_SLOPE_SD = 1.0, 0.5
OFFSET_SD = 1.5  # the prior sd of a non-zero offset, in within-class sds
MIN_PROBABILITY = 1e-12
MAX_CHUNK_ELEMENTS = 2**23  # logits held in memory at a time


def recalibrate[Model: FittedModel](model: Model, X: Any, y: Any) -> Model:
    """Return a copy of a model that is updated for a new site, from a few of its labelled rows.

    The update corrects a shift in each numeric column, the class proportions, and the calibration intercept and slope.
    It stays close to the original model where the rows say little. The copy's intervals include the uncertainty of the
    update, and its prediction sets are calibrated on the new rows. It stores no training rows.

    Parameters
    ----------
    model : BayesianNB
        A fitted model, which is not modified.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        A random sample of independent rows from the new site. If they were selected by class, call `with_class_prior`
        on the result.
    y : array-like of shape (n_samples,)
        Class labels.

    Returns
    -------
    recalibrated : BayesianNB
        A fitted copy.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesnb import BayesianNB, recalibrate
    >>> rng, y = np.random.default_rng(0), np.arange(100) % 2
    >>> model = BayesianNB(random_state=0).fit(rng.normal(2 * y[:, None]), y)
    >>> updated = recalibrate(model, rng.normal(2 * y[:, None]) + 2, y)
    >>> model.predict([[2.0]]).tolist(), updated.predict([[2.0]]).tolist()
    ([1], [0])
    """
    fit = get_fit(model)
    with use_threads(model.n_jobs):
        # A shifted column has many outliers until its offset is removed.
        with warnings.catch_warnings(action="ignore", category=BayesNBWarning):
            schema = _add_offsets(fit, encode_labelled_rows(fit, X, y))
        fit = replace(fit, posterior=replace(fit.posterior, schema=schema))
        fit = _update_calibration(fit, encode_labelled_rows(fit, X, y).rows)
    updated = copy.copy(model).set_params(class_prior=None, class_prior_strength=None)
    return updated._set_fit(fit, model.notes_)


def _add_offsets(fit: Fit, encoded: EncodedTable) -> Schema:
    """Return the schema with an offset for each column that has probably shifted."""
    schema, labels, supports = fit.schema, encoded.rows.labels, get_supports(fit.schema)
    # If the same levels or point masses occur, a new mean reflects their frequencies, and not a shifted scale.
    fixed_names = {
        name
        for name, values in schema.discrete_values.items()
        if np.isin(encoded.table.values[:, schema.get_column_index(name)], values).mean() > 0.1
    }
    level_names = tuple(
        name for name in schema.discrete_values if supports[name] == "levels" and name not in fixed_names
    )
    moments = ClassMoments.from_fit(fit, level_names)
    shifts, weights = average_residuals(moments.select_values(encoded) - moments.mean[labels], moments.variance[labels])
    class_weights = np.eye(len(fit.classes))[labels].T @ weights
    variances = (weights**2 * moments.variance[labels]).sum(axis=0) + (class_weights**2 * moments.mean_variance).sum(0)
    prior_variances = OFFSET_SD**2 * (class_weights * moments.variance).sum(axis=0)
    is_shifted = _select_shifts(shifts, variances, prior_variances)
    offsets = shifts * divide_or_zero(prior_variances, prior_variances + variances)

    columns = list(schema.columns)
    for position in np.flatnonzero(is_shifted):
        column = columns[index := moments.column_indices[position]]
        if column.name in fixed_names:
            continue
        offset, minimum = column.offset + float(offsets[position]), -np.inf
        if supports[column.name] == "counts":
            offset, minimum = round(offset), 0
        elif supports[column.name] == "positive":
            log_mean, log_sd = compute_log_moments(moments.mean[:, position], np.sqrt(moments.variance[:, position]))
            minimum = np.exp(log_mean - 2 * log_sd).min()
        columns[index] = replace(column, offset=offset, min_shifted_value=float(minimum))
    return replace(schema, columns=tuple(columns))


def _select_shifts(shifts: Floats, variances: Floats, prior_variances: Floats) -> Bools:
    """Return which (column,) estimates are more probably non-zero, estimating the fraction of such columns by EM."""
    is_observed = variances > 0
    shifts, variances, prior_variances = shifts[is_observed], variances[is_observed], prior_variances[is_observed]
    log_bayes_factors = stats.norm.logpdf(shifts, 0, np.sqrt(variances + prior_variances))
    log_bayes_factors -= stats.norm.logpdf(shifts, 0, np.sqrt(variances))
    probabilities = np.full(len(shifts), 0.5)
    for _ in range(50):
        probabilities = special.expit(log_bayes_factors + special.logit((probabilities.sum() + 1) / (len(shifts) + 2)))
    is_observed[is_observed] = probabilities > 0.5
    return is_observed


def _update_calibration(fit: Fit, rows: Rows) -> Fit:
    class_count, posterior = len(fit.classes), fit.posterior
    class_counts = np.bincount(rows.labels, minlength=class_count).astype(float)
    proportions = estimate_class_proportions(class_counts)
    balanced = replace(posterior, log_proportion=np.full(posterior.log_proportion.shape, -np.log(class_count)))
    draws = _draw_parameters(balanced, rows, np.log(proportions), create_rng(fit.seed, "recalibration"))
    intercepts, slopes = draws[:class_count], np.exp(draws[class_count])

    weights = posterior.learned_weights and replace(
        posterior.learned_weights, draws=posterior.learned_weights.draws * slopes
    )
    log_proportion = log_normalise(np.log(proportions)[:, None] + intercepts)
    posterior = replace(posterior, log_proportion=log_proportion, learned_weights=weights)
    log_probabilities = np.log(np.maximum(posterior.compute_mean(rows), MIN_PROBABILITY))
    slope = float(np.median(slopes) if weights else 1) * (fit.recalibration.slope if fit.recalibration else 1)
    return replace(
        fit,
        posterior=posterior,
        class_prior=ClassPrior.create_uniform(class_count),
        effective_class_counts=class_counts,
        calibration=ConformalCalibration.from_loo_probabilities(
            log_probabilities, rows.labels, np.ones(len(rows)), proportions
        ),
        recalibration=Recalibration(len(rows), intercepts, slope),
        fingerprint="",  # matches no table, since refitting to the training rows would not reproduce this model
        training_rows=None,
    )


def _draw_parameters(balanced: Posterior, rows: Rows, log_proportions: Floats, rng: np.random.Generator) -> Floats:
    """Draw (class + 1, draw): each class's a, then ln b. Without learned stacking weights, b is 1."""
    class_count = len(log_proportions)
    evidence = np.log(np.maximum(balanced.compute_mean(rows), MIN_PROBABILITY)).T
    intercept_derivatives = np.broadcast_to(np.eye(class_count)[..., None], (class_count, *evidence.shape))

    def compute_logits(parameters: Floats) -> tuple[Floats, Floats]:
        scaled = np.exp(parameters[-1]) * evidence
        return (log_proportions + parameters[:-1])[:, None] + scaled, np.vstack([intercept_derivatives, scaled[None]])

    prior_sd = np.append(np.full(class_count, INTERCEPT_SD), LOG_SLOPE_SD if balanced.learned_weights else 1e-6)
    mode, information = fit_softmax(compute_logits, rows.labels, np.ones(len(rows)), 0 * prior_sd, prior_sd)
    # If a draw's logits deviate by δ, one Newton step moves the mode by -information⁻¹ Σ derivative × Cov(y) × b δ.
    logits, derivatives = compute_logits(mode)
    probabilities = np.exp(log_normalise(logits))
    loadings = probabilities * (derivatives - (derivatives * probabilities).sum(axis=1, keepdims=True))
    gradients = sum(
        np.tensordot(loadings[..., chunk], deviations, 2) for chunk, deviations in _iter_deviations(balanced, rows)
    )
    noise = np.linalg.cholesky(information) @ rng.standard_normal((len(mode), balanced.draw_count))
    return mode[:, None] + np.linalg.solve(information, noise - np.exp(mode[-1]) * gradients)


def _iter_deviations(posterior: Posterior, rows: Rows) -> Iterator[tuple[slice, Floats]]:
    """Yield slices of `rows`, with the (class, row, draw) deviations of their logits from the mean over draws."""
    chunk_size = max(MAX_CHUNK_ELEMENTS // posterior.log_proportion.size, 1)
    for chunk in (slice(start, start + chunk_size) for start in range(0, len(rows), chunk_size)):
        logits = posterior.reduce_logits(rows[chunk], lambda values: values.swapaxes(0, 1)).swapaxes(0, 1)
        yield chunk, logits - logits.mean(axis=-1, keepdims=True)
