"""A disk cache of compiled code, so that a new process needs neither to compile nor to import PyMC."""

import hashlib
import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

import bayesnb
from bayesnb.utils.atomic import write_atomically

CHECKSUM_BYTES = 32


def load_or_build(key: str, build: Callable[[], bytes]) -> bytes:
    """Return the bytes stored under `key`, or build and store them. A corrupt or unwritable cache only costs time."""
    cache_directory = Path(os.environ.get("BAYESNB_CACHE") or user_cache_path("bayesnb"))
    path = cache_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:CHECKSUM_BYTES] == _compute_checksum(key, stored[CHECKSUM_BYTES:]):
            return stored[CHECKSUM_BYTES:]
    content = build()
    with suppress(OSError):
        cache_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path) as temporary:
            temporary.write_bytes(_compute_checksum(key, content) + content)
    return content


def _compute_checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def compute_package_digest() -> str:
    """Hash the path and content of every source file in the package, so that any edit or move invalidates the cache."""
    package = Path(bayesnb.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.relative_to(package).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()


def read_pytensor_settings() -> list[str]:
    """Read PyTensor's flags and configuration files as it does, but without importing it."""
    flags = shlex.shlex(os.environ.get("PYTENSOR_FLAGS", ""), posix=True)
    flags.whitespace, flags.whitespace_split = ",", True
    # The location of PyTensor's cache does not affect the machine code.
    settings = [flag for flag in flags if "compiledir" not in flag.partition("=")[0]]
    default = os.pathsep.join(["~/.pytensorrc", "~/.pytensorrc.txt"])  # it reads the second on Windows
    for name in os.environ.get("PYTENSORRC", default).split(os.pathsep):
        with suppress(OSError):  # PyTensor also skips a file that it can't open
            settings.append(Path(name).expanduser().read_text(errors="replace"))
    return settings
