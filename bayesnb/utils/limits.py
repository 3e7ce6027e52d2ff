"""Size limits, checked before a computation can exhaust time or memory."""

from bayesnb.utils.exceptions import InputError

MAX_CLASSES = 1_000
MAX_COLUMNS = 50_000
MAX_LEVELS = 10_000  # per column; for a count column, the number of distinct values
MAX_STORED_DRAWS = 500_000_000  # chains × draws × classes × (numeric columns + levels): about 4 GB
MAX_MAGNITUDE = 1e100  # the sum of squares of larger values could overflow


def check_draw_limit(description: str, value_count: int, remedy: str = "Use fewer draws, classes or columns") -> None:
    """Raise `InputError` if an array of `value_count` sampled values would exceed `MAX_STORED_DRAWS`."""
    if value_count > MAX_STORED_DRAWS:
        raise InputError(
            f"{description} would contain {value_count:,} values, over the limit of {MAX_STORED_DRAWS:,}. {remedy}."
        )
