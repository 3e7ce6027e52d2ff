"""Write and read the netCDF file. ArviZ reads its usual groups; `load` reads only the `bayesnb` group."""

import json
import os
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from bayesnb.export.idata import build_core_groups
from bayesnb.fitting.result import Fit
from bayesnb.persistence import format_1, format_2
from bayesnb.persistence.records import build_record, split_record
from bayesnb.persistence.values import Arrays, Decoder, Encoder, Json
from bayesnb.utils.atomic import write_atomically
from bayesnb.utils.exceptions import InputError

type Table = dict[str, Any]
type Contents = tuple[Fit, Table, Table]  # the fit, the estimator's parameters, and the user's notes
FORMAT_VERSION = 3
GROUP = "bayesnb"
COMPRESSED = ("json", "int8", "int64")  # floats would take long, and hardly shrink
COMPRESSION = {"zlib": True, "complevel": 1, "shuffle": True}


def save_fit(path: str | os.PathLike[str], fit: Fit, parameters: Table, notes: Table, include_rows: bool) -> None:
    if include_rows:
        fit.require_training_rows("include_rows=True")
    else:
        fit = replace(fit, training_rows=None)
    if parameters["random_state"] is not None:  # a generator is saved as the seed drawn from it
        parameters = parameters | {"random_state": fit.seed}
    model_group = _build_model_group(_encode_model(fit, parameters, notes))
    tree = build_core_groups(fit, with_correlations=False)
    tree[GROUP] = model_group
    with write_atomically(path) as temporary:
        temporary.write_bytes(tree.to_netcdf(engine="h5netcdf"))  # on a full disk, HDF5's own writer crashes Python


def load_fit(path: str | os.PathLike[str]) -> Contents:
    format_version, arrays = _read_model_group(path)
    try:
        fit, parameters, notes = _DECODERS[format_version](json.loads(arrays["json"].tobytes()), arrays)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} holds a record that can't be read ({error}). Restore it, or fit again.") from error
    # Formats 1 and 2 have no weight_type. Their sample weights were frequencies.
    weight_type = "auto" if fit.class_weight.sum() == fit.rows_seen else "frequency"
    return fit, {"weight_type": weight_type} | parameters, notes


def _encode_model(fit: Fit, parameters: Table, notes: Table) -> Arrays:
    encoder = Encoder(partial(split_record, include_rows=fit.training_rows is not None))
    document = {
        "fit": encoder.encode_value(fit),
        "parameters": encoder.encode_value(parameters),
        "notes": encoder.encode_value(notes),
    }
    text = json.dumps(document | {"entries": encoder.entries}, separators=(",", ":"))
    return encoder.concatenate_arrays() | {"json": np.frombuffer(text.encode(), np.uint8)}


def _decode_model(build: Callable[[str, dict[str, Any]], Any], document: Json, arrays: Arrays) -> Contents:
    decoder = Decoder(arrays, build)
    decoder.read_entries(document["entries"])
    fit, parameters, notes = (decoder.decode_value(document[key]) for key in ("fit", "parameters", "notes"))
    if not isinstance(fit, Fit):
        raise TypeError("it has no fit")
    return fit, dict(parameters), dict(notes)


_DECODERS: dict[int, Callable[[Json, Arrays], Contents]] = {
    1: format_1.decode_model,
    2: partial(_decode_model, format_2.build_record),
    FORMAT_VERSION: partial(_decode_model, build_record),
}


def _build_model_group(arrays: Arrays) -> xr.Dataset:
    variables = {
        name: xr.Variable(f"{name}_index", values, encoding=COMPRESSION if name in COMPRESSED and values.size else None)
        for name, values in arrays.items()
    }
    attrs = {"format_version": FORMAT_VERSION, "written_by": version("bayesnb"), "checksum": _compute_checksum(arrays)}
    return xr.Dataset(variables, attrs=attrs)


def _read_model_group(path: str | os.PathLike[str]) -> tuple[int, Arrays]:
    """Return the format version and the variables, after checking the version and the checksum."""
    Path(path).open("rb").close()  # a missing or unreadable file gets Python's own error
    try:
        with h5netcdf.File(path, "r") as file:
            attrs = dict(file[GROUP].attrs) if GROUP in file.groups else {}
            format_version = int(attrs.get("format_version", 0))
            is_known = format_version in _DECODERS
            arrays = {name: values[...] for name, values in file[GROUP].variables.items()} if is_known else {}
    except Exception as error:  # HDF5 reports damage with errors of every type
        raise InputError(f"{path} is not a bayesnb model, or is damaged. Pass a complete saved model.") from error
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {format_version}, from a newer bayesnb than this one, "
            f"which reads up to version {FORMAT_VERSION}. Upgrade bayesnb."
        )
    if not is_known:
        raise InputError(f"{path} is not a bayesnb model. Pass a file that BayesianNB.save or `bayesnb fit` wrote.")
    if attrs.get("checksum") != _compute_checksum(arrays):
        raise InputError(f"{path} is damaged: its checksum doesn't match. Restore it, or fit again.")
    return format_version, arrays


def _compute_checksum(arrays: Arrays) -> str:
    return " ".join(f"{zlib.crc32(arrays[name].data):08x}" for name in sorted(arrays))
