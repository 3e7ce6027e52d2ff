"""Selection of each numeric column's family and outlier bounds from the row sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.families import DEFAULT_NUMERIC_FAMILY, FAMILIES
from bayesnb.families.base import Family
from bayesnb.families.common import estimate_resolution
from bayesnb.families.transforms import split_family_by_column
from bayesnb.preprocessing.outlier_bounds import OutlierBounds, compute_quartiles, fit_outlier_bounds
from bayesnb.utils.arrays import Bools, Floats
from bayesnb.utils.limits import MAX_LEVELS

MIN_SELECTION_COUNT = 10  # observed values; fewer cannot distinguish between families
INNER_BOUNDS_FRACTION = 0.7  # of the width of the untransformed outlier bounds
OUTLIER_PROBABILITY = 0.003  # prior probability of an outlier, for comparing families that flag different values


@dataclass(frozen=True)
class FamilyCandidate:
    """A variant of a family, evaluated on every column."""

    family: Family  # each field is a (column,) array
    penalised_likelihood: Floats  # (column,): log likelihood minus the family's penalty; -inf where it is unusable
    outlier_bounds: OutlierBounds


def select_families(
    rows: Rows,
    is_original: Bools,
    class_count: int,
    extremes: Floats,
    requested_families: Sequence[type[Family] | None],
) -> tuple[list[Family], OutlierBounds]:
    """Return each column's family and outlier bounds.

    The family is the best variant of the requested family, or of any family where the request is None. `extremes` is
    (any, column): values of the full table that the sample may lack. The bounds give weight 1 to each row in
    `is_original`, because a few rows with large weights would otherwise make all the rest outliers.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # values outside a support give NaN
        candidates = list(
            _evaluate_candidates(
                rows, is_original, class_count, extremes, {family for family in requested_families if family}
            )
        )
    scores = np.array([candidate.penalised_likelihood for candidate in candidates])
    family_types = [type(candidate.family) for candidate in candidates]
    is_selectable = np.array([family_type.auto_penalty is not None for family_type in family_types])
    mask_by_request = {None: is_selectable} | {
        family: np.array([family_type is family for family_type in family_types]) for family in family_types
    }
    is_allowed = np.column_stack([mask_by_request[family] for family in requested_families])
    selected = np.where(is_allowed, np.maximum(scores, -1e300), -np.inf).argmax(axis=0)

    families: list[Family] = [DEFAULT_NUMERIC_FAMILY()] * len(requested_families)
    for candidate_index, candidate in enumerate(candidates):
        column_indices = np.flatnonzero(selected == candidate_index)
        for column_index, family in zip(
            column_indices, split_family_by_column(candidate.family, column_indices), strict=True
        ):
            families[column_index] = family

    # A value is an outlier only if it is outside the bounds of both the selected and the best continuous family.
    is_continuous = is_selectable & np.array([not family_type.needs_value_counts for family_type in family_types])
    best_continuous = np.where(is_continuous[:, None], scores, -np.inf).argmax(axis=0)
    lower_bounds = np.array([candidate.outlier_bounds.low for candidate in candidates])
    upper_bounds = np.array([candidate.outlier_bounds.high for candidate in candidates])
    all_columns = np.arange(len(requested_families))
    lower = np.fmin(lower_bounds[selected, :, all_columns], lower_bounds[best_continuous, :, all_columns])
    upper = np.fmax(upper_bounds[selected, :, all_columns], upper_bounds[best_continuous, :, all_columns])
    # A log or power transform compresses one tail, so small samples underestimate that bound. Values in the centre of
    # the untransformed bounds are therefore never outliers.
    inner_bounds = candidates[0].outlier_bounds.scale_widths(INNER_BOUNDS_FRACTION)
    return families, OutlierBounds(np.fmin(lower.T, inner_bounds.low), np.fmax(upper.T, inner_bounds.high))


def _evaluate_candidates(
    rows: Rows, is_original: Bools, class_count: int, extremes: Floats, requested_families: set[type[Family]]
) -> Iterator[FamilyCandidate]:
    """Yield the default family first, and then each variant of the auto-selectable and the requested families."""
    uncensored = replace(rows, values=rows.uncensored_values, censoring_directions=None)
    original_rows = replace(uncensored, weights=np.ones(len(rows)))[is_original]
    resolutions, quartiles = estimate_resolution(uncensored.values), compute_quartiles(original_rows, class_count)
    default_bounds = fit_outlier_bounds(DEFAULT_NUMERIC_FAMILY(), original_rows, quartiles, resolutions)
    is_default_outlier = default_bounds.find_outliers(uncensored.values)
    inliers = np.where(is_default_outlier, np.nan, uncensored.values)
    moments = Moments.from_values(inliers, rows.labels, rows.weights, class_count)
    mean, sd = moments.compute_overall_moments()
    has_enough_data = (rows.weights @ ~np.isnan(inliers) > MIN_SELECTION_COUNT - 0.5) & (sd > 0)
    sd = np.where(sd > 0, sd, 1)
    # Outliers have the same Cauchy density under every family.
    outlier_log_density = np.log(OUTLIER_PROBABILITY / (2 * np.pi * sd)) - np.log1p(
        ((uncensored.values - mean) / (2 * sd)) ** 2
    )

    required_support = np.vstack(
        [
            np.where(is_default_outlier, np.nan, rows.values),
            np.where(default_bounds.find_outliers(extremes), np.nan, extremes),
        ]
    )
    is_censored = (
        np.zeros(len(resolutions), dtype=bool)
        if rows.censoring_directions is None
        else rows.censoring_directions.any(axis=0)
    )
    has_small_range = np.fmax.reduce(required_support) - np.fmin.reduce(required_support) < MAX_LEVELS
    compute_bulk_likelihood = partial(
        _compute_inlier_log_likelihood, rows=rows, is_outlier=is_default_outlier, resolutions=resolutions
    )
    default_bulk_likelihood = compute_bulk_likelihood(
        DEFAULT_NUMERIC_FAMILY(), is_usable=is_default_outlier.any(axis=0)
    )
    for family_type in dict.fromkeys([DEFAULT_NUMERIC_FAMILY, *FAMILIES.values()]):
        if family_type.auto_penalty is None and family_type not in requested_families:
            continue
        is_usable = ~family_type.is_outside_support(required_support).any(axis=0) & (
            has_enough_data | (family_type is DEFAULT_NUMERIC_FAMILY)
        )
        if family_type.needs_value_counts:
            is_usable &= has_small_range & ~is_censored
        for family in family_type.create_variants(mean, sd):
            uses_default_bounds = type(family).transform is Family.transform or not is_usable.any()
            bounds = (
                default_bounds
                if uses_default_bounds
                else fit_outlier_bounds(family, original_rows, quartiles, resolutions)
            )
            is_outlier = bounds.find_outliers(uncensored.values) | family.is_outside_support(uncensored.values)
            inlier_term = _compute_inlier_log_likelihood(family, rows, is_outlier, resolutions, is_usable)
            log_likelihood = inlier_term + rows.weights @ np.where(is_outlier, outlier_log_density, 0)
            # A transform may admit outliers only if the remaining values are skewed too. Otherwise they are a cluster.
            admits_outliers = is_usable & (is_default_outlier & ~is_outlier).any(axis=0)
            is_worse = compute_bulk_likelihood(family, is_usable=admits_outliers) < default_bulk_likelihood
            log_likelihood[admits_outliers & is_worse & (family_type not in requested_families)] = -np.inf
            yield FamilyCandidate(
                family, np.nan_to_num(log_likelihood, nan=-np.inf) - (family_type.auto_penalty or 0), bounds
            )


def _compute_inlier_log_likelihood(
    family: Family, rows: Rows, is_outlier: Bools, resolutions: Floats, is_usable: Bools
) -> Floats:
    """Return the (column,) log likelihood of the inliers, or -inf where `is_usable` is false."""
    if not is_usable.any():
        return np.full(len(resolutions), -np.inf)
    return np.where(
        is_usable, family.compute_log_likelihood(rows.mask_values(~is_outlier & is_usable), resolutions), -np.inf
    )
