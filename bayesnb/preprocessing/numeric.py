"""Schema inference for numeric columns: families, outlier bounds, point masses and detection limits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesnb.data.numbers import BELOW
from bayesnb.data.parsing import find_indices
from bayesnb.data.rows import Rows
from bayesnb.data.summary import DatasetSummary
from bayesnb.families import DEFAULT_NUMERIC_FAMILY, DEFAULT_ORDINAL_FAMILY
from bayesnb.families.base import Column
from bayesnb.preprocessing.family_selection import select_families
from bayesnb.preprocessing.levels import UniqueValues, convert_to_levels, may_have_few_values
from bayesnb.preprocessing.outlier_bounds import BOUND_HALF_WIDTH, OutlierBounds, find_outlier_clusters
from bayesnb.preprocessing.point_masses import find_duplicate_rows, find_point_masses
from bayesnb.preprocessing.request import FamilyRequest
from bayesnb.preprocessing.sentinels import find_repeated_sentinels, is_sentinel_value
from bayesnb.priors.belief import Belief, get_prior_range
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.exceptions import InputError, format_value

type Beliefs = Mapping[str, dict[int, Belief]]  # by column name and class index


@dataclass(frozen=True)
class NumericSchema:
    """The inferred schema of the numeric columns."""

    columns: list[Column]
    point_masses: list[tuple[float, ...]]  # the point masses of each column
    outlier_bounds: OutlierBounds
    detection_limits: Floats  # (column,): the censoring limit of values such as "ND"
    sentinels: dict[str, tuple[float, ...]]  # by column: outliers that repeat


def infer_numeric_schema(
    summary: DatasetSummary, column_names: list[str], request: FamilyRequest, beliefs: Beliefs
) -> NumericSchema:
    """Infer the schema of the numeric columns `column_names` from the row sample."""
    if not column_names:
        return NumericSchema([], [], OutlierBounds.create_unbounded(len(summary.classes), 0), np.zeros(0), {})
    sample = summary.sample.limit_size()
    table = sample.table.select_columns(column_names)
    directions = table.dense_censoring_directions
    detection_limits = _infer_detection_limits(table.values, directions)
    values = np.where(np.isnan(table.values) & (directions == BELOW), detection_limits, table.values)
    rows = Rows(values, sample.labels, sample.weights, directions if directions.any() else None)
    uncensored, is_censored = rows.uncensored_values, directions.any(axis=0)
    # The meaning of a belief depends on the family, so a column with a belief keeps the default family.
    requested_families = [
        request.get_requested_family(name) or (DEFAULT_NUMERIC_FAMILY if name in beliefs else None)
        for name in column_names
    ]

    is_original = ~find_duplicate_rows(uncensored)
    repeated_by_column = _find_repeated_by_column(uncensored[is_original])
    # Mask repeated values, so that they affect neither the family nor the bounds. With a requested family, mask only
    # the sentinel values.
    masked_values = [
        repeated[is_sentinel_value(repeated)] if family and len(repeated) else repeated
        for repeated, family in zip(repeated_by_column, requested_families, strict=True)
    ]
    extremes = _collect_extremes(summary, column_names)
    extremes[_isin_by_column(extremes, masked_values)] = np.nan
    numeric_families = [family if family and family.kind == "number" else None for family in requested_families]
    class_count, masked_rows = len(summary.classes), rows.mask_values(~_isin_by_column(uncensored, masked_values))
    masked_rows = masked_rows.mask_values(~find_outlier_clusters(masked_rows.uncensored_values, sample.labels))
    families, outlier_bounds = select_families(masked_rows, is_original, class_count, extremes, numeric_families)

    outlier_bounds = outlier_bounds.limit_extrapolation(values[is_original])
    is_outlier = outlier_bounds.find_outliers(uncensored)
    may_be_discrete = (
        is_outlier.any(axis=0)
        | may_have_few_values(uncensored)
        | np.array([len(repeated) > 0 for repeated in repeated_by_column])
    )
    columns, point_masses, sentinels = [], [], {}
    for index, (name, family) in enumerate(zip(column_names, requested_families, strict=True)):
        column = Column(
            name, families[index], beliefs.get(name, {}), is_auto_selected=request.get_requested_family(name) is None
        )
        column_values, column_masses = uncensored[:, index], np.zeros(0)
        repeated_outliers: Floats = np.zeros(0)
        if len(repeated_by_column[index]):
            repeated_outliers = find_repeated_sentinels(column_values[is_original], is_outlier[is_original, index])
            column_values = np.where(np.isin(column_values, repeated_outliers), np.nan, column_values)
        if family and is_censored[index] and (family.needs_value_counts or family.has_ordered_levels):
            raise InputError(
                f"Column {format_value(name)} has censored values, which the {family.name} family does not support. "
                "Set a continuous family for the column."
            )
        if family and family.has_ordered_levels:
            column = convert_to_levels(column, family(), column_values[~is_outlier[:, index]])
        elif family is None and may_be_discrete[index]:
            unique = UniqueValues.from_values(
                column_values[is_original],
                is_outlier[is_original, index],
                float(sample.weights @ ~np.isnan(column_values)),
            )
            if unique.are_levels and not is_censored[index]:
                dominant_value = unique.values[unique.is_point_mass][0] if unique.has_rare_values else np.nan
                column = convert_to_levels(
                    column, DEFAULT_ORDINAL_FAMILY(), unique.compute_level_values(), dominant_value
                )
            else:
                # A ceiling or an unlisted code is an outlier like its neighbours. 0 is a measurement, however distant.
                masses = unique.values[unique.is_point_mass]
                is_distant = np.isin(masses, column_values[is_outlier[:, index]]) & (masses != 0)
                column_masses, repeated_outliers = masses[~is_distant], np.append(repeated_outliers, masses[is_distant])
        if len(repeated_outliers):
            sentinels[name] = tuple(repeated_outliers.tolist())
        _extend_bounds_to_beliefs(outlier_bounds, index, column)
        columns.append(column)
        point_masses.append(tuple(column_masses.tolist()))
    return NumericSchema(columns, point_masses, outlier_bounds, detection_limits, sentinels)


def _infer_detection_limits(values: Floats, directions: Ints) -> Floats:
    """Return (column,) detection limits: the lowest stated limit, or else a value just below the observed minimum."""
    limits = np.fmin.reduce(np.where(directions == BELOW, values, np.nan), axis=0, initial=np.nan)
    is_unstated = (directions == BELOW).any(axis=0) & np.isnan(limits)
    observed = values[:, is_unstated]
    minimum = np.fmin.reduce(
        np.where(is_sentinel_value(observed) | (observed == 0), np.nan, observed), axis=0, initial=np.nan
    )
    # Round down to two significant digits, so that a saved model contains no training value.
    rounding_unit = 10 ** (np.floor(np.log10(np.abs(minimum))) - 1)
    limits[is_unstated] = np.floor(minimum / rounding_unit - 1e-6) * rounding_unit
    return limits


def _collect_extremes(summary: DatasetSummary, column_names: list[str]) -> Floats:
    """Return (3, column) values that the sample may lack: the minimum, the maximum, and a non-integer if any occurs."""
    indices = find_indices(column_names, summary.names)
    non_integer = np.full(len(column_names), np.nan)
    if not summary.has_every_row:
        lower_quartile = np.sort(summary.sample.table.values[:, indices], axis=0)[len(summary.sample) // 4]
        non_integer = np.where(summary.is_integer[indices], np.nan, np.floor(np.nan_to_num(lower_quartile)) + 0.5)
    return np.array([summary.minima[indices], summary.maxima[indices], non_integer])


def _find_repeated_by_column(values: Floats) -> list[Floats]:
    sorted_values = np.sort(values, axis=0)
    has_ties = (sorted_values[1:] == sorted_values[:-1]).any(axis=0)  # skips most columns of a wide continuous table
    return [
        _find_repeated_values(column_values) if is_tied else np.zeros(0)
        for column_values, is_tied in zip(sorted_values.T, has_ties, strict=True)
    ]


def _find_repeated_values(values: Floats) -> Floats:
    """Return a column's point masses, and its minimum and maximum if they are repeated sentinel values."""
    unique_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(unique_values) < 2:
        return unique_values[:0]
    repeated_extremes = unique_values[[0, -1]][counts[[0, -1]] >= 2]
    sentinels = repeated_extremes[is_sentinel_value(repeated_extremes)] if len(repeated_extremes) else repeated_extremes
    return np.unique([*find_point_masses(unique_values, counts), *sentinels])


def _isin_by_column(values: Floats, test_values_by_column: list[Floats]) -> Bools:
    """Return the (row, column) result of `np.isin`, with separate test values for each column."""
    is_member = np.zeros(values.shape, dtype=bool)
    for index, test_values in enumerate(test_values_by_column):
        if len(test_values):
            is_member[:, index] = np.isin(values[:, index], test_values)
    return is_member


def _extend_bounds_to_beliefs(outlier_bounds: OutlierBounds, column_index: int, column: Column) -> None:
    """Widen `outlier_bounds` in place, so that a value that is plausible under a belief is not an outlier."""
    for label, belief in column.beliefs.items():
        lower, upper = outlier_bounds.low[:, column_index], outlier_bounds.high[:, column_index]
        half_width = np.fmax.reduce(upper - lower) / 2
        if belief.sd is not None:
            half_width = np.fmax(half_width, BOUND_HALF_WIDTH * get_prior_range(belief.sd)[1])
        min_mean, max_mean = (
            get_prior_range(belief.mean) if belief.mean is not None else ((lower[label] + upper[label]) / 2,) * 2
        )
        lower[label], upper[label] = (
            np.fmin(lower[label], min_mean - half_width),
            np.fmax(upper[label], max_mean + half_width),
        )
