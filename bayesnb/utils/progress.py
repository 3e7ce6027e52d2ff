"""A progress bar that by default appears only for long operations in interactive sessions."""

import sys
from typing import Any

from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 1.0


def create_progress_bar(title: str, total: float, show: bool | None) -> Any:
    """Create a tqdm bar. With `show=None`, it appears after a delay, and only in a terminal or a notebook."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=title,
        total=total,
        disable=not (is_interactive if show is None else show),
        delay=0 if show else DISPLAY_DELAY_SECONDS,
        leave=False,
        bar_format="{desc} {percentage:3.0f}% |{bar}| {elapsed}, {remaining} left",
    )
