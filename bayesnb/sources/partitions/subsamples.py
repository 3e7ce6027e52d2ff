"""The rows that the trees count in a table that exceeds the row sample.

The trees depend on the row sample, which is final only after the last batch, so they can't count rows as those stream
past. They count the extended sample instead, which merges across batches and is independent of their order.
"""

from dataclasses import replace

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.sources.base import FitContext
from bayesnb.utils.arrays import Floats


def find_weight_floors(rows: Rows, inverse_probability_weights: Floats, class_count: int) -> Floats:
    """Find the (class,) weight below which a subsample omits some rows, and which each of the rest represents."""
    floors = np.zeros(class_count)
    for label in np.unique(rows.labels[inverse_probability_weights > 0]):
        is_counted = (rows.labels == label) & (inverse_probability_weights > 0)
        represented = inverse_probability_weights[is_counted]
        floors[label] = represented.min() * (rows.weights[is_counted] / represented).max()
    return floors


def thin_weights(weights: Floats, floors: Floats) -> Floats:
    """Convert a subsample's (row,) `weights` to units of their `floors`, which are 0 if it has every row.

    This is as if the duplicates in a frequency table had been sampled one by one. Otherwise a sampled row would keep
    all its duplicates, while the same values in another class are absent.
    """
    return np.maximum(weights, floors) / np.maximum(floors, 1)


def encode_extension(context: FitContext) -> tuple[Rows, Floats] | None:
    """Return the extended sample's rows that the row sample lacks, and the extended sample's weight floors.

    Return None if there are none, or if there are groups, since leave-one-out could not remove a group's further rows.
    """
    summary, effective = context.summary, context.effective_weights
    if (extended := summary.extended_sample) is None or effective.intraclass_correlation:
        return None
    rows = encode_sample(context.schema, extended).rows
    rows = replace(rows, weights=rows.weights * effective.table_factors[rows.labels])
    floors: Floats = np.zeros(context.class_count)
    if len(extended) < summary.rows_seen:
        represented = extended.compute_inverse_probability_weights(summary.class_weight)
        floors = find_weight_floors(rows, represented, context.class_count)
    sample, max_keys = extended.limit_size(), np.zeros(context.class_count)
    np.maximum.at(max_keys, sample.labels, sample.keys)
    return rows[extended.keys > max_keys[extended.labels]], floors
