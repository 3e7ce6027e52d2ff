"""Compile a collapsed model for nutpie through private interfaces, with the slower public API as a fallback."""

from dataclasses import dataclass
from threading import Lock

import numpy as np
import nutpie

from bayesnb.inference.collapsed import build_collapsed_model
from bayesnb.inference.nuts import NutsModel, Trace
from bayesnb.inference.pytensor_setup import use_double_precision
from bayesnb.priors.hyperpriors import Marginal
from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import Finding

_compiler_lock = Lock()  # PyTensor's configuration is global


@dataclass(frozen=True)
class CompiledMarginal:
    model: NutsModel
    variable_names: tuple[str, ...]  # the names under which nutpie stores the raw hyperparameters, in their order
    notes: tuple[Finding, ...] = ()

    def get_raw_draws(self, trace: Trace) -> Floats:
        """Return the (draw, parameter) raw hyperparameters."""
        return np.column_stack([trace.variables[name] for name in self.variable_names])


def compile_marginal(marginal: Marginal) -> CompiledMarginal:
    with _compiler_lock:
        try:
            from bayesnb.inference.compiled.native import build_native_model
            from bayesnb.inference.compiled.traces import read_raw_trace

            return CompiledMarginal(NutsModel(build_native_model(marginal), read_raw_trace), ("point",))
        # A private interface can change in any way. An error in the model is raised again by the public compiler.
        except Exception as error:
            return _compile_with_public_api(marginal, error)


def _compile_with_public_api(marginal: Marginal, cause: Exception) -> CompiledMarginal:
    with use_double_precision():
        import pytensor.tensor as pt

        data = {name: pt.constant(array, dtype="float64") for name, array in marginal.data.items()}
        model = build_collapsed_model(marginal, data)
        compiled = nutpie.compile_pymc_model(model)
    reason = f"{type(cause).__name__}: {str(cause).partition('\n')[0]}"
    message = (
        f"The caching compiler is incompatible with the installed Numba, PyTensor or nutpie ({reason}). The fit used "
        "nutpie's compiler, which gives the same posterior but recompiles for every fit. Upgrade bayesnb to restore "
        "caching."
    )
    names = tuple(variable.name for variable in model.free_RVs)
    return CompiledMarginal(NutsModel(compiled), names, (Finding("slow_compiler", "note", message),))
