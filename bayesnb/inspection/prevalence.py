"""Estimation of the class prevalences in an unlabelled sample (quantification).

Each row is assigned to a bin, which is its predicted class under uniform class proportions. The model is

    prevalences             π ~ Dirichlet
    bin probabilities       θ_k ~ Dirichlet(prior + leave-one-out bin counts of the training rows of class k)
    observed bin counts     n ~ Multinomial(Σ_k π_k θ_k)

The estimate depends on the out-of-sample confusion matrix, so it remains valid if the classifier is overconfident.
On real datasets, finer bins by predicted probability do not reduce the error, and they lower the interval coverage.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnb.fitting.result import Fit
from bayesnb.inspection.shift import warn_if_shifted
from bayesnb.prediction.conformal import ConformalCalibration
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.preprocessing.sentinels import is_sentinel_value
from bayesnb.priors.proportions import ClassPrior
from bayesnb.utils.arrays import Floats, Ints, compute_central_interval, create_rng, divide_or_zero
from bayesnb.utils.exceptions import InputError

UNKNOWN_CLASS_LABEL = "(unknown)"
LOO_ROW_WEIGHT = 0.5  # leave-one-out predictions are dependent, because each row affects those of all the rest
CONFUSION_PRIOR_STRENGTH = 4  # pseudo-observations per class, distributed as the predicted probabilities imply
PREVALENCE_PRIOR_STRENGTH = 2  # total concentration of the symmetric prior on π; uniform for two classes
NOVELTY_EDGES = (0.01, 0.05)
UNKNOWN_CONCENTRATION = (8.0, 1.0, 1.0)  # bin prior of the unknown class: below, between and above NOVELTY_EDGES
MAX_SAMPLE_RATIO = 10  # unlabelled rows per training row; more would slow mixing and barely narrow the interval
WARMUP_STEP_COUNT, SAMPLING_STEP_COUNT = 300, 300
MIN_CHAIN_COUNT, MAX_CHAIN_COUNT = 2, 24
MAX_STEP_VARIATES = 15_000  # chains × classes × bins; fewer chains run for more than 25 classes
MAX_PREVALENCE_CLASSES = 100


def estimate_prevalences(fit: Fit, encoded: EncodedTable, prob: float, has_unknown: bool) -> pd.DataFrame:
    """Return each class's prevalence and its interval. With `has_unknown`, a last row stands for unknown classes."""
    class_count = len(fit.classes)
    balanced = fit.with_class_prior(ClassPrior(np.full(class_count, 1 / class_count), None))
    probabilities = balanced.posterior.compute_mean(encoded.rows)
    novelty = fit.novelty.compute_tail_probabilities(fit.posterior, _drop_ignored_values(encoded))
    draws = draw_prevalences(fit.calibration, probabilities, novelty if has_unknown else None, create_rng(0, "shares"))
    # Unknown classes also shift the sample, so they prompt a warning only if they would be most of it.
    if not has_unknown or draws[-1].mean() > 0.5:
        warn_if_shifted(fit, encoded, novelty, draws[:class_count] / draws[:class_count].sum(axis=0))
    lower, upper = compute_prevalence_interval(draws, prob, len(probabilities))
    index = pd.Index(fit.classes.tolist() + [UNKNOWN_CLASS_LABEL] * has_unknown, name="class")
    table = pd.DataFrame({"share": draws.mean(axis=1), "lower": lower, "upper": upper}, index)
    return table.iloc[[*fit.display_order, *range(class_count, len(table))]]


def _drop_ignored_values(encoded: EncodedTable) -> EncodedTable:
    """Treat new levels and sentinel values as missing, as prediction does, so that they don't make a row novel."""
    is_ignored, no_values = (
        encoded.is_unseen | is_sentinel_value(encoded.table.values),
        np.zeros_like(encoded.is_unseen),
    )
    return replace(
        encoded, is_outlier=encoded.is_outlier & ~is_ignored, is_unseen=no_values, is_between_levels=no_values
    )


def draw_prevalences(
    calibration: ConformalCalibration, probabilities: Floats, novelty: Floats | None, rng: np.random.Generator
) -> Floats:
    """Draw (class, draw) prevalences, given the sample's (row, class) probabilities under uniform proportions.

    If the (row,) `novelty` p-values are given, an extra last class represents rows from no known class.
    """
    class_count = probabilities.shape[1]
    if class_count > MAX_PREVALENCE_CLASSES:
        raise InputError(
            f"estimate_shares supports at most {MAX_PREVALENCE_CLASSES} classes; got {class_count:,}. "
            "Merge classes and refit."
        )
    concentration = _compute_confusion_concentration(calibration)
    bins = probabilities.argmax(axis=1)
    if novelty is not None:
        concentration = _add_unknown_class(concentration)
        novelty_bins = np.digitize(novelty, NOVELTY_EDGES)
        bins = np.where(novelty_bins < len(NOVELTY_EDGES), novelty_bins, len(NOVELTY_EDGES) + bins)
    bin_counts = np.bincount(bins, minlength=concentration.shape[1])
    thinning_factor = min(1.0, MAX_SAMPLE_RATIO * float(calibration.effective_weights.sum()) / len(bins))
    return run_gibbs_sampler(np.ceil(thinning_factor * bin_counts).astype(int), concentration, rng)


def compute_prevalence_interval(draws: Floats, prob: float, row_count: int) -> tuple[Floats, Floats]:
    """Compute equal-tailed intervals, rounding a bound within 0.5 / `row_count` of 0 or 1 to that value.

    A class can be absent from the sample, but no draw is exactly 0 or 1.
    """
    lower, upper = compute_central_interval(draws, prob)
    tolerance = 0.5 / row_count
    return np.where(lower < tolerance, 0, lower), np.where(upper > 1 - tolerance, 1, upper)


def run_gibbs_sampler(bin_counts: Ints, concentration: Floats, rng: np.random.Generator) -> Floats:
    """Sample (class, draw) prevalences π, given the (bin,) counts and the (class, bin) concentration of θ.

    The Gibbs sampler alternates between π and θ given the latent classes, and the latent classes given π and θ.
    """
    class_count = len(concentration)
    chain_count = int(np.clip(MAX_STEP_VARIATES // concentration.size, MIN_CHAIN_COUNT, MAX_CHAIN_COUNT))
    latent_counts = np.zeros((chain_count, *concentration.shape))  # (chain, class, bin)
    prevalences = np.full((chain_count, class_count), 1 / class_count)
    draws = []
    for _ in range(WARMUP_STEP_COUNT + SAMPLING_STEP_COUNT):
        joint_probabilities = prevalences[:, :, None] * _draw_dirichlet(concentration + latent_counts, rng)
        responsibilities = (joint_probabilities / joint_probabilities.sum(axis=1, keepdims=True)).swapaxes(1, 2)
        latent_counts = rng.multinomial(bin_counts, responsibilities).swapaxes(1, 2).astype(float)
        prevalences = _draw_dirichlet(PREVALENCE_PRIOR_STRENGTH / class_count + latent_counts.sum(axis=2), rng)
        draws.append(prevalences)
    return np.concatenate(draws[WARMUP_STEP_COUNT:]).T


def _compute_confusion_concentration(calibration: ConformalCalibration) -> Floats:
    """Compute the (class, bin) concentration of θ: leave-one-out confusion counts plus pseudo-observations."""
    class_count = len(calibration.class_proportions)
    probabilities = calibration.compute_probabilities(np.full(class_count, 1 / class_count))
    true_indicators = np.eye(class_count)[calibration.labels]
    predicted_indicators = np.eye(class_count)[probabilities.argmax(axis=1)]
    confusion_counts = (true_indicators.T * calibration.effective_weights) @ predicted_indicators

    # p(bin | class) ∝ Σ p(class | row) over the rows in the bin, with equal total weight for each class.
    balanced_weights = divide_or_zero(calibration.effective_weights, true_indicators @ confusion_counts.sum(axis=1))
    expected_counts = (probabilities.T * balanced_weights) @ predicted_indicators
    # An extra row on the diagonal gives every class a positive probability of being predicted correctly.
    expected_counts += np.eye(class_count) / (1 + confusion_counts.sum(axis=1))
    return LOO_ROW_WEIGHT * confusion_counts + CONFUSION_PRIOR_STRENGTH * expected_counts / expected_counts.sum(
        axis=1, keepdims=True
    )


def _add_unknown_class(concentration: Floats) -> Floats:
    """Prepend the novelty bins to `concentration`, and append the unknown class.

    Novelty is a p-value, so a row of a known class falls between two edges with probability equal to their difference.
    """
    *novel_probabilities, inlier_probability = np.diff([0, *NOVELTY_EDGES, 1])
    known_concentration = np.hstack(
        [np.outer(concentration.sum(axis=1), novel_probabilities), inlier_probability * concentration]
    )
    bin_count = concentration.shape[1]
    unknown_concentration = np.append(
        UNKNOWN_CONCENTRATION[:-1], np.full(bin_count, UNKNOWN_CONCENTRATION[-1] / bin_count)
    )
    return np.vstack([known_concentration, unknown_concentration])


def _draw_dirichlet(concentration: Floats, rng: np.random.Generator) -> Floats:
    """Draw along the last axis. The lower bound keeps a bin's probability positive if all its draws underflow."""
    gamma_draws = np.maximum(rng.standard_gamma(concentration), 1e-100)
    return gamma_draws / gamma_draws.sum(axis=-1, keepdims=True)
