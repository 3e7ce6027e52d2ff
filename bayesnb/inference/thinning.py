"""Thinning of the per-column parameters of a block that is sampled by quadrature."""

MAX_UNTHINNED_SIZE = 1_000  # classes × columns; a larger block is thinned
MAX_RETAINED_VALUES = 2_000_000  # classes × columns × retained draws, subject to MIN_RETAINED_DRAWS
MIN_RETAINED_DRAWS = 128


def choose_thinning_interval(size: int, draw_count: int) -> int:
    """Return the thinning interval for a block of `size` classes × columns. It is a divisor of `draw_count`.

    >>> [choose_thinning_interval(size, 4000) for size in (1000, 3500, 24_000)]
    [1, 8, 25]
    """
    intervals = [
        interval for interval in range(1, draw_count // MIN_RETAINED_DRAWS + 1) if draw_count % interval == 0
    ] or [1]
    if size <= MAX_UNTHINNED_SIZE:
        return 1
    return next(
        (interval for interval in intervals if size * draw_count // interval <= MAX_RETAINED_VALUES), intervals[-1]
    )
