"""Calibration: how the predicted probability of each class compares with its observed frequency."""

import numpy as np
import pandas as pd
from scipy import interpolate, special, stats

from bayesnb.evaluation.bootstrap import BayesianBootstrap
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.softmax import fit_logistic_regression

MIN_PROBABILITY = 1e-6  # keeps logarithms and log odds finite
CALIBRATION_BINS = 10
CURVE_POINT_COUNT = 101
ROWS_PER_KNOT, MAX_KNOT_COUNT = 15, 5  # of the spline; rows are those of the rarer outcome
KNOT_PRIOR_SD = 5.0  # of the curve's distance from the diagonal, in log odds; keeps it finite under separation

type Estimate = tuple[float, float, float]  # a value and the bounds of its interval
UNDEFINED: Estimate = (np.nan, np.nan, np.nan)


def compute_calibration_error(probabilities: Floats, labels: Ints, bootstrap: BayesianBootstrap) -> Floats:
    """Draw the classwise expected calibration error ½ Σ_k Σ_b |g_kb|, which is at most 1.

    g_kb is the mean over all rows of p_k - [y = k], counting only the rows whose p_k is in bin b. Noise biases the sum
    upward, so its direct bootstrap draws would be too high. Instead, each draw adds or subtracts ½ Σ |error in g_kb|,
    which bounds the error of the sum.
    """
    estimate, error = 0.0, np.zeros(len(bootstrap.pseudo_weights))
    for class_index, predicted in enumerate(probabilities.T):
        bin_indices = np.minimum((predicted * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        residuals = (predicted - (labels == class_index)) * (bin_indices == np.unique(bin_indices)[:, None])
        bin_terms = bootstrap.compute_mean(residuals, pseudo_bounds=None) / 2
        estimate += np.abs(bin_terms[:, 0]).sum()
        error += np.abs(bin_terms - bin_terms[:, :1]).sum(axis=0)
    error = np.maximum(error, bootstrap.compute_pseudo_weights(np.ones(len(labels))) / len(labels))
    return (estimate + np.where(bootstrap.is_pseudo_high, error, -error)).clip(0, 1)


def compute_observed_expected_ratio(probabilities: Floats, is_member: Bools, bootstrap: BayesianBootstrap) -> Floats:
    """Draw the number of members divided by the sum of the (row,) probabilities. Above 1, risks are too low."""
    probabilities = np.maximum(probabilities, MIN_PROBABILITY)
    expected = probabilities.mean()
    ratio = is_member.mean() / expected
    # The residuals are the delta method's linearisation of the ratio.
    errors = bootstrap.compute_mean(is_member - ratio * probabilities, pseudo_bounds=(-ratio, 1))
    return np.maximum(ratio + errors / expected, 0)


def compute_calibration_intercept(
    probabilities: Floats, is_member: Bools, bootstrap: BayesianBootstrap, prob: float
) -> Estimate:
    """Estimate a in logit P(member) = a + logit(probability), with its Wald interval. Above 0, risks are too low."""
    if is_member.all() or not is_member.any():
        return UNDEFINED
    design = np.ones((len(is_member), 1))
    (estimate,) = _estimate_contrasts(design, is_member, _compute_logits(probabilities), np.eye(1), bootstrap, prob)
    return tuple(estimate)


def compute_calibration_slope(
    probabilities: Floats, is_member: Bools, bootstrap: BayesianBootstrap, prob: float
) -> Estimate:
    """Estimate b in logit P(member) = a + b logit(probability), with its Wald interval. b < 1 means overconfidence.

    Return NaN under complete or quasi-complete separation, where the maximum likelihood estimate does not exist.
    """
    logits = _compute_logits(probabilities)
    positive_logits, negative_logits = logits[is_member], logits[~is_member]
    if not (
        positive_logits.min(initial=np.inf) < negative_logits.max(initial=-np.inf)
        and negative_logits.min() < positive_logits.max()
    ):
        return UNDEFINED
    design = np.column_stack([np.ones(len(logits)), (logits - logits.mean()) / logits.std()])
    (estimate,) = _estimate_contrasts(design, is_member, 0.0, np.array([[0, 1 / logits.std()]]), bootstrap, prob)
    return tuple(estimate)


def compute_calibration_curve(
    probabilities: Floats, is_member: Bools, bootstrap: BayesianBootstrap, prob: float
) -> pd.DataFrame:
    """Fit logit P(member) as a natural cubic spline of logit(probability), with a pointwise Wald band."""
    logits = _compute_logits(probabilities)
    knots = _select_knots(logits, int(min(is_member.sum(), (~is_member).sum())))
    lowest, highest = special.expit([logits.min(), logits.max()])
    grid = np.unique(special.logit(np.linspace(lowest, highest, CURVE_POINT_COUNT)))
    design, grid_design = _evaluate_spline_basis(knots, logits), _evaluate_spline_basis(knots, grid)
    deviations = _estimate_contrasts(design, is_member, logits, grid_design, bootstrap, prob, KNOT_PRIOR_SD)
    index = pd.Index(special.expit(grid), name="predicted")
    return pd.DataFrame(special.expit(grid[:, None] + deviations), index, ["observed", "lower", "upper"])


def _select_knots(logits: Floats, event_count: int) -> Floats:
    """Return quantiles of `logits`, weighted by the sd of the outcome, since nearly certain rows say little."""
    values, counts = np.unique(logits.round(6), return_counts=True)
    knot_count = min(max(event_count // ROWS_PER_KNOT, 2), MAX_KNOT_COUNT, len(values))
    weights = counts * np.sqrt(special.expit(values) * special.expit(-values))
    positions = weights.cumsum() - weights / 2
    return np.interp(np.linspace(0.05, 0.95, knot_count) * np.ptp(positions) + positions[0], positions, values)


def _evaluate_spline_basis(knots: Floats, values: Floats) -> Floats:
    """Return the (value, knot) basis of a natural cubic spline, which is linear beyond its outer knots."""
    if len(knots) == 1:
        return np.ones((len(values), 1))
    spline, clipped = (
        interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural"),
        values.clip(*knots[[0, -1]]),
    )
    return spline(clipped) + spline(clipped, 1) * (values - clipped)[:, None]


def _compute_logits(probabilities: Floats) -> Floats:
    return special.logit(probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def _estimate_contrasts(
    design: Floats,
    is_member: Bools,
    offset: Floats | float,
    contrasts: Floats,
    bootstrap: BayesianBootstrap,
    prob: float,
    prior_sd: float = np.inf,
) -> Floats:
    """Fit a logistic regression, and return (contrast, 3): each of `contrasts @ β` with its Wald interval."""
    coefficients, covariance = fit_logistic_regression(design, is_member, offset, prior_sd)
    residuals = is_member - special.expit(offset + design @ coefficients)
    # The cluster-robust (sandwich) variance accounts for correlated errors within a group.
    unit_influences = contrasts @ covariance @ bootstrap.sum_by_unit(design.T * residuals)
    degrees_of_freedom = max(bootstrap.unit_count - 1, 1)
    robust_variances = (unit_influences**2).sum(axis=1) * bootstrap.unit_count / degrees_of_freedom
    half_widths = np.sqrt(bootstrap.variance_inflation) * np.maximum(
        stats.norm.ppf((1 + prob) / 2) * np.sqrt(np.vecdot(contrasts @ covariance, contrasts)),
        stats.t.ppf((1 + prob) / 2, degrees_of_freedom) * np.sqrt(robust_variances),
    )
    return (contrasts @ coefficients)[:, None] + half_widths[:, None] * np.array([0, -1, 1])
