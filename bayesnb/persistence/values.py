"""Turn nested values into JSON and a few flat arrays, and back. docs/file-format.md lists the forms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

type Json = Any
type Arrays = Mapping[str, NDArray[Any]]
MAX_EXACT_INTEGER = 2**53  # past this, a float is no exact integer


@dataclass
class Encoder:
    """Each record, tuple and array becomes one of the `entries`, however many others refer to it."""

    split_record: Callable[[Any], tuple[str, dict[str, Any]]]  # gives a record's tag and fields
    entries: list[Json] = field(default_factory=list)
    _entry_indices: dict[int, tuple[int, Any]] = field(default_factory=dict)  # a reference keeps each id unique
    _chunks: dict[str, list[NDArray[Any]]] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def concatenate_arrays(self) -> dict[str, NDArray[Any]]:
        """Return one flat array for each stored type. Unsigned hashes wrap into signed integers."""
        return {name: np.concatenate(chunks, dtype=name, casting="unsafe") for name, chunks in self._chunks.items()}

    def encode_value(self, value: Any) -> Json:
        match value:
            case np.number() | np.bool_():
                return value.item()
            case None | str() | int() | float():
                return value
            case list():
                return [self.encode_value(item) for item in value]
            case Mapping() | pd.Series():
                return {"dict": [[self.encode_value(key), self.encode_value(item)] for key, item in value.items()]}
        if id(value) not in self._entry_indices:
            entry = self._encode_entry(value)
            self._entry_indices[id(value)] = len(self.entries), value
            self.entries.append(entry)
        return {"entry": self._entry_indices[id(value)][0]}

    def _encode_entry(self, value: Any) -> Json:
        match value:
            case tuple():
                return {"tuple": self.encode_value(list(value))}
            case np.ndarray() if value.dtype.kind in "fiub":
                return self._encode_array(value)
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": self.encode_value(value.tolist())}
            case sparse.csr_array():
                return {"sparse": self.encode_value([value.data, value.indices, value.indptr]), "shape": value.shape}
        tag, fields = self.split_record(value)
        return {"record": tag, "fields": {name: self.encode_value(item) for name, item in fields.items()}}

    def _encode_array(self, array: NDArray[Any]) -> Json:
        # Sums round by memory order, and a loaded model must predict exactly the same, so that order is kept.
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if not array.flags.c_contiguous and order != sorted(order):
            return {"transposed": self._append_array(array.transpose(order)), "axes": np.argsort(order).tolist()}
        return self._append_array(array)

    def _append_array(self, array: NDArray[Any]) -> Json:
        name = _select_stored_type(array)
        start = self._sizes.get(name, 0)
        self._chunks.setdefault(name, []).append(array.ravel())
        self._sizes[name] = start + array.size
        return {"array": name, "span": [start, start + array.size], "shape": array.shape, "type": array.dtype.name}


def _select_stored_type(array: NDArray[Any]) -> str:
    """Store integer-valued floats, such as word counts, with the integers, which compress well."""
    if array.dtype.kind != "f":
        return "int8" if array.itemsize == 1 else "int64"
    if array.dtype == np.float32:
        return "float32"
    is_integer = (array == np.round(array)).all() and (np.abs(array) < MAX_EXACT_INTEGER).all()
    return "int64" if is_integer else "float64"


@dataclass
class Decoder:
    arrays: Arrays
    build_record: Callable[[str, dict[str, Any]], Any]  # makes a record from its tag and its decoded fields
    _entries: list[Any] = field(default_factory=list)

    def read_entries(self, entries: list[Json]) -> None:
        """An entry refers only to earlier ones, so one pass decodes them all."""
        for entry in entries:
            self._entries.append(self.decode_value(entry))

    def decode_value(self, value: Json) -> Any:
        match value:
            case None | str() | int() | float():
                return value
            case list():
                return [self.decode_value(item) for item in value]
            case {"entry": index}:
                return self._entries[index]
            case {"record": tag, "fields": fields}:
                return self.build_record(tag, {name: self.decode_value(item) for name, item in fields.items()})
            case {"tuple": items}:
                return tuple(self.decode_value(items))
            case {"dict": pairs}:
                return dict(self.decode_value(pairs))
            case {"array": name, "span": [start, stop], "shape": shape, "type": dtype}:
                return self.arrays[name][start:stop].reshape(shape).astype(dtype, copy=False)
            case {"transposed": array}:
                return self.decode_value(array).transpose(value.get("axes"))
            case {"objects": items}:
                return np.array(self.decode_value(items), dtype=object)
            case {"sparse": parts, "shape": shape}:
                matrix = sparse.csr_array(tuple(self.decode_value(parts)), shape=tuple(shape))
                matrix.check_format()
                return matrix
        raise ValueError(f"no value has the keys {sorted(value)}")
