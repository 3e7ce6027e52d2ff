"""Atomic file writes: an exception or a killed process leaves the existing file intact."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesnb.utils.exceptions import InputError

TEMPORARY_NAME = re.compile(r"(?P<stem>\.bayesnb-[0-9a-f]{12})\.(?:lock|part.*)")


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` if the block raises no exception."""
    target_path = Path(path).resolve()
    if not target_path.parent.is_dir() or (target_path.exists() and not target_path.is_file()):
        raise InputError(f"Can't write {path}. Specify a regular file in an existing directory.")
    _remove_stale_files(target_path.parent)
    stem = f".bayesnb-{secrets.token_hex(6)}"
    temporary_path = target_path.with_name(f"{stem}.part{target_path.suffix}")
    with _hold_lock(target_path.with_name(f"{stem}.lock"), blocking=True):
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _remove_stale_files(directory: Path) -> None:
    """Remove the temporary files of killed writers. A running writer holds its lock, so its files are retained."""
    for path in directory.glob(".bayesnb-*"):
        if match := TEMPORARY_NAME.fullmatch(path.name):
            # filelock.Timeout is an OSError.
            with suppress(OSError), _hold_lock(path.with_name(f"{match['stem']}.lock"), blocking=False):
                path.unlink(missing_ok=True)


@contextmanager
def _hold_lock(lock_path: Path, blocking: bool) -> Iterator[None]:
    """Hold a lock that the operating system releases if the process dies, and remove its file afterwards."""
    from filelock import FileLock  # slow to import, and not required for prediction

    lock = FileLock(lock_path, blocking=blocking)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        lock_path.unlink(missing_ok=True)
