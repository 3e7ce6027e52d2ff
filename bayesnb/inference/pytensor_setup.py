"""The settings under which PyTensor builds and compiles the models."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any


def prepare_pytensor() -> None:
    """Give PyTensor a writable cache directory. Call this before importing PyMC, which fails without one."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    default_directory = Path.home() / ".pytensor"
    is_writable = os.access(default_directory if default_directory.exists() else Path.home(), os.W_OK)
    if "pytensor" in sys.modules or "compiledir" in flags or is_writable:
        return
    cache_directory = tempfile.mkdtemp(prefix="bayesnb-")
    atexit.register(shutil.rmtree, cache_directory, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache_directory},{flags}"


def use_double_precision() -> Any:
    """Return a context that sets `floatX` to float64, which nutpie and the marginal likelihoods require."""
    prepare_pytensor()
    import pytensor

    return pytensor.config.change_flags(floatX="float64")
