"""Temporary files of atomic writes."""

import subprocess
import sys

from bayesnb.utils.atomic import write_atomically

KILLED_WRITER = """
import os, sys
from bayesnb.utils.atomic import write_atomically
with write_atomically(sys.argv[1]) as path:
    path.write_text("partial")
    os._exit(1)
"""


def test_next_write_removes_files_of_killed_writer(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "model.nc"], check=False)
    assert list(tmp_path.glob(".*.nc"))
    (tmp_path / ".bayesnb-notes.txt").touch()
    with write_atomically(tmp_path / "model.nc") as path:
        path.write_text("complete")
    assert {path.name for path in tmp_path.iterdir()} == {"model.nc", ".bayesnb-notes.txt"}


def test_concurrent_writer_keeps_its_temporary_file(tmp_path):
    with write_atomically(tmp_path / "model.nc") as first_path:
        first_path.write_text("first")
        with write_atomically(tmp_path / "model.nc") as second_path:
            second_path.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]
