"""Cache keys for the machine code of collapsed models."""

import hashlib
import inspect
import marshal
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

from bayesnb.priors.hyperpriors import Marginal


def build_marginal_key(marginal: Marginal) -> str:
    """Describe the model's structure. Hyperparameter names are omitted, so models that differ only in those match."""
    placeholders = {prior.name: f"#{index}" for index, prior in enumerate(marginal.hyperpriors)}

    def anonymise_name(value: Any) -> Any:
        return placeholders.get(value, value) if isinstance(value, str) else value

    def describe_function(function: Callable[..., Any] | None) -> Any:
        if function is None or not hasattr(function, "__code__"):
            return function
        closure_values = [anonymise_name(closure_cell.cell_contents) for closure_cell in function.__closure__ or ()]
        bound_instance = function.__self__ if inspect.ismethod(function) else None
        return (
            function.__qualname__,
            _hash_source(function.__code__),
            closure_values,
            function.__defaults__,
            bound_instance,
        )

    priors = [
        (
            anonymise_name(prior.mu),
            anonymise_name(prior.sigma),
            prior.log,
            prior.per_column,
            prior.is_scalable,
            describe_function(prior.compute_estimate),
        )
        for prior in marginal.hyperpriors
    ]
    ranks = [(name, array.ndim) for name, array in marginal.data.items()]
    return repr([describe_function(marginal.log_likelihood), priors, ranks])


@cache
def _hash_source(code: CodeType) -> tuple[int, str]:
    """Return the first line number and a hash of the source file, or of the bytecode if there is no file.

    The file may be outside the package. Code that is defined in a notebook has none.
    """
    path = Path(code.co_filename)
    content = path.read_bytes() if path.is_file() else marshal.dumps(code)
    return code.co_firstlineno, hashlib.sha256(content).hexdigest()
