"""Read draws from nutpie's Arrow storage. On a small table, building a DataTree would take longer than sampling."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow
from nutpie._lib import PyTrace

_get_arrow_batches = PyTrace.get_arrow_trace  # resolved on import, so that its removal is detected before sampling


def read_raw_trace(trace: Any, statistic_names: Iterable[str], tune: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the points and the named statistics after tuning. Each array is (chain, draw, value)."""
    point_batches, statistic_batches = _get_arrow_batches(trace)

    def stack_chains(batches: list[Any], name: str) -> Any:
        return np.stack([_read_column(chain, name)[tune:] for chain in batches])

    return {"point": stack_chains(point_batches, "point")}, {
        name: stack_chains(statistic_batches, name) for name in statistic_names
    }


def _read_column(chain: Any, name: str) -> Any:
    """Return a (draw, value) array from the Arrow batch of a chain."""
    column = pyarrow.array(chain.column(name))
    flattened = column.flatten() if hasattr(column, "flatten") else column
    return flattened.to_numpy(zero_copy_only=False).reshape(len(column), -1)
