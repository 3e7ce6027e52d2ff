"""Conversion of arrays of draws to xarray Datasets, with variable names that are valid in a DataTree."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

TARGET = "y"
RESERVED_NAMES = {TARGET, "row", "chain", "draw", "", "."}
MAX_NAME_BYTES = 200  # netCDF requires fewer than 256, and a duplicate name receives a suffix


def build_dataset(
    variables: Mapping[str, tuple[tuple[str, ...], Any]], chain_count: int, coords: Mapping[str, Any]
) -> xr.Dataset:
    """Split each variable's last axis into chains and draws. Dimensions absent from `coords` get integer labels."""
    arrays = {}
    for name, (dims, values) in variables.items():
        draws = np.moveaxis(values, -1, 0)
        chain_draws = draws.reshape(chain_count, len(draws) // chain_count, *draws.shape[1:])
        arrays[name] = (("chain", "draw", *dims), chain_draws)
    result = xr.Dataset(arrays, attrs={"inference_library": "bayesnb", "sample_dims": ["chain", "draw"]})
    return result.assign_coords({dim: coords.get(str(dim), np.arange(size)) for dim, size in result.sizes.items()})


def sanitise_variable_names(column_names: Sequence[str], existing_names: Iterable[str] = ()) -> list[str]:
    """Convert `column_names` to unique names that are valid in a DataTree, a netCDF file and a PyMC model."""
    used_names, names = {*RESERVED_NAMES, *existing_names}, []
    for column_name in column_names:
        truncated_name = column_name.replace("/", "∕").encode()[:MAX_NAME_BYTES].decode(errors="ignore")
        name = stem = truncated_name.strip(":")  # PyMC reserves colons for nested models
        collision_count = 0
        while not used_names.isdisjoint(required_names := {name, format_row_dimension(name), f"{name}_data"}):
            collision_count += 1
            name = f"{stem}_{collision_count if collision_count > 1 else ''}"
        used_names |= required_names
        names.append(name)
    return names


def format_row_dimension(name: str) -> str:
    """Return the name of the row dimension of a variable that omits the rows in which it is missing."""
    return f"{name}_row"
