"""Pack a model's data into a single vector, since nutpie passes only one pointer to a compiled function."""

import numpy as np

from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.utils.arrays import Floats

HEADER_LENGTH = 2  # the vector's length, and the column count


def pack_data(data: Tensors, column_count: int) -> Floats:
    """Return [length, column_count, each array's (start, stop), the flattened arrays]. Matrices are (class, column)."""
    sizes = np.array([array.size for array in data.values()])
    stops = HEADER_LENGTH + 2 * len(data) + sizes.cumsum()
    arrays = np.concatenate([array.ravel() for array in data.values()])
    return np.concatenate([[stops[-1], column_count], np.column_stack([stops - sizes, stops]).ravel(), arrays])


def unpack_data(packed: Tensor, template: Tensors) -> tuple[Tensors, Tensor]:
    """Return symbolic arrays with the names and ranks of those in `template`, and the column count."""
    data, column_count = {}, packed[1].astype("int64")
    for index, (name, array) in enumerate(template.items()):
        start, stop = (packed[HEADER_LENGTH + 2 * index + offset].astype("int64") for offset in (0, 1))
        by_rank = (packed[start], packed[start:stop], packed[start:stop].reshape((-1, column_count)))
        data[name] = by_rank[array.ndim]
    return data, column_count
