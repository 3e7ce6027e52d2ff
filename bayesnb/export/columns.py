"""Supports and censoring of the columns, for callers that must not depend on a column's family."""

import numpy as np
import pandas as pd

from bayesnb.data.rows import Rows
from bayesnb.preprocessing.schema import Schema


def get_supports(schema: Schema) -> dict[str, str]:
    """Map each column to "levels", "counts", "positive", "real" or "words", by testing if it accepts 0 and 0.5."""
    test_values = np.tile([[0.0], [0.5]], len(schema.columns))
    rejects_zero, rejects_fraction = schema.transforms.is_outside_support(test_values)
    has_levels = np.array([bool(column.levels) for column in schema.columns], dtype=bool)
    support_names = np.select([has_levels, rejects_fraction, rejects_zero], ["levels", "counts", "positive"], "real")
    return dict(zip(schema.names, support_names.tolist(), strict=True)) | dict.fromkeys(schema.vocabulary, "words")


def tabulate_censoring_directions(schema: Schema, rows: Rows, index: pd.Index | None = None) -> pd.DataFrame:
    """Return the (row, column) censoring directions: -1 if left-censored, 1 if right-censored, and 0 otherwise."""
    directions = (
        np.zeros(rows.values.shape, dtype=np.int8) if rows.censoring_directions is None else rows.censoring_directions
    )
    return pd.DataFrame(directions[:, : len(schema.columns)], index, schema.names)
