"""The scatter matrices through which the covariance sources learn from the rows outside the row sample."""

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import ScatterStatistics
from bayesnb.families.categorical import MAX_CONTRAST_LEVELS
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats

MAX_SCATTER_ENTRIES = 2_000_000  # classes × features²; above this, covariances are estimated from the row sample


def build_scatter_features(schema: Schema, rows: Rows) -> Floats:
    """Return the (row, feature) matrix of transformed numbers and of an indicator for each level except the first."""
    transformed_values = schema.transform_values(rows.values)
    features = [transformed_values[:, [not column.levels for column in schema.encoded_columns]]]
    for column, codes in zip(schema.encoded_columns, rows.values.T, strict=True):
        if 0 < len(column.levels) <= MAX_CONTRAST_LEVELS:
            indicators = codes[:, None] == np.arange(1, len(column.levels))
            features.append(np.where(np.isnan(codes)[:, None], np.nan, indicators))
    return np.hstack(features)


def can_store_scatter(schema: Schema, class_count: int) -> bool:
    """Return whether the class scatter matrices are non-empty and have at most MAX_SCATTER_ENTRIES entries."""
    feature_counts = (
        len(column.levels) - 1 if column.levels else 1
        for column in schema.encoded_columns
        if len(column.levels) <= MAX_CONTRAST_LEVELS
    )
    return 0 < class_count * sum(feature_counts) ** 2 <= MAX_SCATTER_ENTRIES


def build_feature_rows(schema: Schema, statistics: ScatterStatistics | None, rows: Rows, features: Floats) -> Rows:
    """Return the weighted feature rows from which a covariance is estimated.

    If the sample is only a subset of the table, pseudo-observations reproduce the scatter of all the complete rows.
    """
    if statistics:
        base_features = build_scatter_features(schema, rows)
        if scatter := statistics.convert_features(base_features, features, rows.labels):
            is_outside_scatter = np.isnan(base_features).any(axis=1) | (scatter.count == 0)[rows.labels]
            pseudo_observations, labels, weights = scatter.build_pseudo_rows()
            return Rows(
                np.vstack([pseudo_observations, features[is_outside_scatter]]),
                np.append(labels, rows.labels[is_outside_scatter]),
                np.append(weights, rows.weights[is_outside_scatter]),
            )
    return Rows(features, rows.labels, rows.weights)
