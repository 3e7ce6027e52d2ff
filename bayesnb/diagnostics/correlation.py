"""Detect strongly correlated columns, whose evidence naive Bayes double-counts."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.families.base import Block
from bayesnb.families.protocols import SupportsCovariance
from bayesnb.sources.covariance.model import stack_features
from bayesnb.utils.arrays import Floats, divide_or_zero
from bayesnb.utils.exceptions import Finding, format_list, format_value
from bayesnb.utils.parallel import map_chunks

MIN_STRONG_CORRELATION = 0.8
SIGNIFICANCE_LEVEL = 0.01  # family-wise, over all pairs of features
MAX_CORRELATION_ROWS = 500


def check_correlations(blocks: Sequence[Block], rows: Rows, names: Sequence[str]) -> list[Finding]:
    """Report the columns that have a strong and significant within-class correlation with another column."""
    eligible_blocks = [block for block in blocks if isinstance(block, SupportsCovariance)]
    column_indices = np.hstack([np.zeros(0, dtype=int), *(block.get_feature_columns() for block in eligible_blocks)])
    if len(np.unique(column_indices)) < 2:
        return []
    rows = rows[:: -(-len(rows) // MAX_CORRELATION_ROWS)]
    features = stack_features(eligible_blocks, rows)
    moments = Moments.from_values(features, rows.labels, np.ones(len(rows)), blocks[0].class_count)
    residuals = np.nan_to_num(features - moments.mean[rows.labels])
    norms = np.sqrt(moments.sum_of_squares.sum(axis=0))
    unit_vectors = divide_or_zero(residuals, norms * (norms > 1e-9)).T.astype(np.float32)

    def find_most_correlated(chunk: slice) -> Floats:
        correlations = np.abs(unit_vectors[chunk] @ unit_vectors.T) * (column_indices[chunk, None] != column_indices)
        return np.column_stack([correlations.max(axis=1), correlations.argmax(axis=1)])

    max_correlations, paired_indices = map_chunks(
        find_most_correlated, len(column_indices), len(column_indices), min_chunk_size=64
    ).T
    degrees_of_freedom = np.maximum(np.maximum(moments.count - 1, 0).sum(axis=0) - 1, 1e-3)
    critical_values = np.sqrt(
        1 - special.betaincinv(degrees_of_freedom / 2, 0.5, SIGNIFICANCE_LEVEL / len(column_indices) ** 2)
    )
    is_strong = max_correlations.clip(max=1) > np.maximum(
        MIN_STRONG_CORRELATION, np.maximum(critical_values, critical_values[paired_indices.astype(int)])
    )
    if not is_strong.any():
        return []
    strongest = (max_correlations * is_strong).argmax()
    columns = tuple(names[index] for index in np.unique(column_indices[is_strong]))
    message = (
        f"These columns are strongly correlated within classes: {format_list(columns, 12)}. The strongest pair is "
        f"{format_value(names[column_indices[strongest]])} and "
        f"{format_value(names[column_indices[int(paired_indices[strongest])]])} (|r| = "
        f"{max_correlations[strongest]:.2f}). "
        'Naive Bayes can only down-weight their evidence; dependence="auto" models the correlation.'
    )
    return [Finding("correlation", "note", message, columns)]
