"""Simulated tables of any size."""

import numpy as np
import pandas as pd

INFORMATIVE_COLUMNS = 20  # the expected number of columns whose mean depends on the class, at any table width


def make_table(
    row_count: int, column_count: int, class_count: int = 3, level_count: int = 0
) -> tuple[pd.DataFrame, np.ndarray]:
    """Simulate Gaussian columns. If `level_count` is nonzero, discretise them into that many string levels."""
    rng, y = np.random.default_rng([row_count, column_count]), np.arange(row_count) % class_count
    means = rng.normal(0, 0.5, (class_count, column_count)) * (
        rng.random(column_count) < INFORMATIVE_COLUMNS / column_count
    )
    values = rng.standard_normal((row_count, column_count))
    values += means[y]
    if level_count:
        values = np.array([*"abcdefghij"], dtype=object)[np.digitize(values, np.linspace(-1, 1, level_count - 1))]
    return pd.DataFrame(values).add_prefix("x"), y
