"""Bayesian naive Bayes in PyMC: classification with calibrated uncertainty."""

from importlib import import_module
from typing import Any

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `bayesnb --help` loads no scientific library.
_get_lazy_attribute, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __dir__() if name not in ("inspection", "plots", "reading", "report")]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return _get_lazy_attribute(name)
