"""Context managers that reduce compilation time without changing the semantics of the machine code."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def memoise_simple_operations() -> Iterator[None]:
    """Reuse a Numba function for all scalar or indexing operations of one signature. PyTensor creates one per node."""
    from pytensor.link.numba.dispatch import basic
    from pytensor.scalar import Composite, ScalarOp
    from pytensor.tensor.subtensor import Subtensor

    original_convert, converted_functions = basic.numba_funcify_ensure_cache, {}

    def convert_memoised(op: Any, node: Any = None, **options: Any) -> Any:
        if not isinstance(op, ScalarOp | Subtensor) or isinstance(op, Composite):
            return original_convert(op, node=node, **options)
        signature = (op, tuple(variable.type for variable in (*node.inputs, *node.outputs)))
        if signature not in converted_functions:
            converted_functions[signature] = original_convert(op, node=node, **options)
        return converted_functions[signature]

    basic.numba_funcify_ensure_cache = convert_memoised
    try:
        yield
    finally:
        basic.numba_funcify_ensure_cache = original_convert


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly scan the many live objects that compilation creates."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
