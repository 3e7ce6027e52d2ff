"""Measure the wall time and peak memory of a function call or a subprocess."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # peak resident memory; for a call, the increase over its initial value


def measure_seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_call(function: Callable[[], Any], process: psutil.Process | None = None) -> Cost:
    initial_rss = 0 if process else psutil.Process().memory_info().rss
    monitored_process, done, peak_rss = process or psutil.Process(), threading.Event(), initial_rss

    def poll_memory() -> None:
        nonlocal peak_rss
        with suppress(psutil.NoSuchProcess):
            while not done.wait(POLL_SECONDS):
                peak_rss = max(peak_rss, monitored_process.memory_info().rss)

    polling_thread = threading.Thread(target=poll_memory)
    polling_thread.start()
    try:
        elapsed_seconds = measure_seconds(function)
    finally:
        done.set()
        polling_thread.join()
    return Cost(elapsed_seconds, (peak_rss - initial_rss) / 1e6)


def measure_process(*command: Any, **popen_kwargs: Any) -> Cost:
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **popen_kwargs) as process:
        cost = measure_call(process.wait, process)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return cost
