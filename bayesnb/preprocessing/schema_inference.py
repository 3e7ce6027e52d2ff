"""Inference of the schema from the estimator's parameters and a summary of the training rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesnb.data.parsing import Levels, find_indices, format_level, normalise_level
from bayesnb.data.summary import DatasetSummary
from bayesnb.families import DEFAULT_CATEGORICAL_FAMILY, DEFAULT_ORDINAL_FAMILY
from bayesnb.families.base import Column
from bayesnb.preprocessing.numeric import Beliefs, infer_numeric_schema
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.preprocessing.point_masses import PointMasses
from bayesnb.preprocessing.request import FamilyRequest, check_belief
from bayesnb.preprocessing.schema import Schema
from bayesnb.preprocessing.sentinels import is_sentinel_value
from bayesnb.priors.belief import Belief
from bayesnb.utils.exceptions import InputError, format_value, suggest_choice


def infer_schema(
    summary: DatasetSummary,
    column_names: Sequence[str],
    request: FamilyRequest,
    beliefs: Beliefs,
    informative_missing: bool,
) -> Schema:
    """Infer the schema of a table that has only the columns `column_names`."""
    numeric_names = [name for name in column_names if not _is_categorical(name, summary, request)]
    numeric_schema = infer_numeric_schema(summary, numeric_names, request, beliefs)
    numeric_columns = {column.name: column for column in numeric_schema.columns}
    columns = tuple(
        numeric_columns.get(name) or _build_categorical_column(name, summary, request, beliefs.get(name, {}))
        for name in column_names
    )
    for column in columns:
        for class_index, belief in column.beliefs.items():
            check_belief(belief, column.family, column.name, summary.classes[class_index])

    numeric_indices = find_indices(numeric_names, column_names)
    bounds = OutlierBounds.create_unbounded(len(summary.classes), len(column_names))
    detection_limits = np.full(len(column_names), np.nan)
    bounds.low[:, numeric_indices], bounds.high[:, numeric_indices] = (
        numeric_schema.outlier_bounds.low,
        numeric_schema.outlier_bounds.high,
    )
    detection_limits[numeric_indices] = numeric_schema.detection_limits

    table = summary.sample.table.select_columns(column_names)
    is_missing = np.isnan(table.values) & (table.dense_censoring_directions == 0)
    has_sentinel = np.array(
        [is_sentinel_value(np.array(numeric_schema.sentinels.get(name, ()))).any() for name in column_names], bool
    )
    has_missing_level = (is_missing.any(axis=0) | has_sentinel) & informative_missing
    masses_by_index = dict(zip(numeric_indices.tolist(), numeric_schema.point_masses, strict=True))
    point_masses = (
        PointMasses(index, masses_by_index.get(index, ()), bool(has_missing_level[index]))
        for index in range(len(column_names))
    )
    return Schema(
        tuple(column_names),
        True,
        columns,
        tuple(masses for masses in point_masses if masses.values or masses.has_missing_level),
        bounds,
        detection_limits,
        sentinels=numeric_schema.sentinels,
    )


def _is_categorical(name: str, summary: DatasetSummary, request: FamilyRequest) -> bool:
    """Return True for a text column, and for a 0/1 column unless it has a declared family or a count family applies."""
    if name in summary.sample.table.levels:
        return True
    index, family = summary.column_indices[name], request.get_requested_family(name)
    is_binary = summary.is_integer[index] and summary.minima[index] >= 0 and summary.maxima[index] <= 1
    is_binary = is_binary and not summary.sample.table.dense_censoring_directions[:, index].any()
    return bool(is_binary) and not request.get_declared_family(name) and not (family and family.needs_value_counts)


def _build_categorical_column(
    name: str, summary: DatasetSummary, request: FamilyRequest, beliefs: dict[int, Belief]
) -> Column:
    level_order = summary.sample.table.orders.get(name)
    family = request.get_declared_family(name) or (
        DEFAULT_ORDINAL_FAMILY if level_order and not request.get_requested_family(name) else DEFAULT_CATEGORICAL_FAMILY
    )
    observed_levels = summary.get_level_counts(name).levels.tolist() if name in summary.level_counts else ["0", "1"]
    if not family.has_ordered_levels:
        return Column(name, family(), beliefs, _add_belief_levels(name, observed_levels, beliefs))
    if not level_order or not set(observed_levels) <= set(level_order):
        raise InputError(
            f"Column {format_value(name)} is {family.name}, but its levels have no known order. Convert it to an "
            "ordered pandas Categorical, with the same categories in every batch, or encode its levels as numbers."
        )
    return Column(name, family(), beliefs, level_order, is_auto_selected=not request.get_declared_family(name))


def _add_belief_levels(name: str, observed_levels: Sequence[str], beliefs: Mapping[int, Belief]) -> Levels:
    """Return the sorted union of `observed_levels` and the levels in `beliefs`, which a small table can lack."""
    prior_proportions = (belief.shares for belief in beliefs.values() if isinstance(belief.shares, Mapping))
    unseen_levels = {format_level(level) for proportions in prior_proportions for level in proportions} - set(
        observed_levels
    )
    for level in unseen_levels:
        if normalise_level(level) in map(normalise_level, observed_levels):
            raise InputError(
                f"Column {format_value(name)} has no level {format_value(level)}. "
                f"{suggest_choice(level, observed_levels)}"
            )
    return tuple(sorted({*observed_levels, *unseen_levels}))
