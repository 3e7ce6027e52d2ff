"""Collapsed models as machine code, which nutpie calls with no Python in between."""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from nutpie.compile_pymc import CompiledPyMCModel

from bayesnb.inference.compiled.cache import compute_package_digest, load_or_build, read_pytensor_settings
from bayesnb.inference.compiled.keys import build_marginal_key
from bayesnb.inference.compiled.packing import pack_data
from bayesnb.inference.compiled.shortcuts import disable_garbage_collection
from bayesnb.inference.pytensor_setup import use_double_precision
from bayesnb.priors.hyperpriors import Marginal

LIBRARIES = ("llvmlite", "numba", "numpy", "pymc", "pytensor", "scipy")
DIVERGENCE_RETURN_CODE = 1  # nutpie treats a positive return code as a divergence, and a negative one as fatal
DOUBLE_POINTER = types.CPointer(types.double)

_loaded_functions: dict[str, tuple[int, Any]] = {}  # each address, and the library that keeps its code alive


def build_native_model(marginal: Marginal) -> Any:
    """Build a nutpie model that stores the raw hyperparameters as `point`."""
    size = marginal.size
    model = CompiledPyMCModel(
        dims={},
        compiled_logp_func=SimpleNamespace(address=get_log_density_address(marginal)),
        compiled_expand_func=SimpleNamespace(address=_load_copy_function()),
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
        user_data=pack_data(marginal.data, marginal.column_count),
        n_expanded=size,
        shape_info=(["point"], None, [(size,)]),
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )
    model._make_model(None)  # if nutpie's private fields have changed, fail while the fallback is still available
    return model


def get_log_density_address(marginal: Marginal) -> int:
    """Return the address of the model's C function (size, point, gradient out, log density out, packed data)."""

    def build_function() -> Callable[..., int]:
        with use_double_precision():
            from bayesnb.inference.compiled.graph import compile_log_density  # loads PyMC, which is slow

            function = compile_log_density(marginal)

        def evaluate_log_density(size: int, point: Any, gradient: Any, result: Any, packed: Any) -> int:
            raw_values, data = numba.carray(point, size), numba.carray(packed, int(packed[0]))
            value, derivatives = function(raw_values, data, raw_values, data)
            result[0] = total = value.item()
            for index in range(size):
                gradient[index] = derivatives[index]
                total += derivatives[index]
            return 0 if np.isfinite(total) else DIVERGENCE_RETURN_CODE

        return evaluate_log_density

    return _load_function(
        build_marginal_key(marginal),
        build_function,
        (types.int64, DOUBLE_POINTER, DOUBLE_POINTER, DOUBLE_POINTER, DOUBLE_POINTER),
    )


def _load_copy_function() -> int:
    """Return the address of nutpie's expand function, which here copies the point to the trace unchanged."""

    def copy_point(size: int, output_size: int, point: Any, output: Any, packed: Any) -> int:
        for index in range(size):
            output[index] = point[index]
        return 0

    return _load_function(
        "copy", lambda: copy_point, (types.int64, types.int64, DOUBLE_POINTER, DOUBLE_POINTER, DOUBLE_POINTER)
    )


def _load_function(name: str, build_function: Callable[[], Callable[..., int]], argument_types: tuple[Any, ...]) -> int:
    # Numba's own cache is keyed on one source file, and would need the PyMC graph rebuilt to find its entry.
    def compile_machine_code() -> bytes:
        with disable_garbage_collection():
            function = numba.cfunc(types.int64(*argument_types), error_model="numpy")(build_function())
        return pickle.dumps((function.native_name, function._library.serialize_using_object_code()))

    with global_compiler_lock:
        if name not in _loaded_functions:
            symbol, code = pickle.loads(load_or_build(name + _describe_environment(), compile_machine_code))
            rtsys.initialize(cpu_target.target_context)
            # In Numba's shared engine, newly compiled code would link to duplicates of its helper functions. Those
            # round differently, so a seed would give different draws in the first process than in later processes.
            library = JITCPUCodegen(symbol).unserialize_library(code)
            _loaded_functions[name] = library.get_pointer_to_function(symbol), library
        return _loaded_functions[name][0]


@cache
def _describe_environment() -> str:
    """Describe what else the machine code depends on: the package source, the libraries, Python and the CPU."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    return repr(
        [compute_package_digest(), read_pytensor_settings(), list(map(version, LIBRARIES)), sys.version, processor]
    )
