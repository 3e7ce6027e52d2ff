"""Random variates that a source regenerates from a seed, so that their draws are neither stored nor saved."""

import math
from dataclasses import dataclass

import numpy as np

from bayesnb.utils.arrays import Floats, create_rng

PAIR_DRAWS = 1000  # draws in a cycle and its negation, unless that would need more than MAX_CYCLE_PAIRS
MAX_CYCLE_PAIRS = 4
MAX_ELEMENTS = 2**22  # variates × distinct draws; a wide table or many classes get fewer distinct draws
MIN_DISTINCT_DRAWS = 32


@dataclass(frozen=True)
class Variates:
    """The seed of a source's variates. It makes a cycle of distinct draws, which `repeat_antithetic` extends."""

    seed: int
    draw_count: int  # of the whole posterior

    def count_distinct_draws(self, variate_count: int) -> int:
        """Return the length of the cycle for draws that each hold `variate_count` values."""
        pair_count = min(math.ceil(self.draw_count / PAIR_DRAWS), MAX_CYCLE_PAIRS)
        max_draws = max(MAX_ELEMENTS // max(variate_count, 1), MIN_DISTINCT_DRAWS)
        return min(math.ceil(self.draw_count / (2 * pair_count)), max_draws)

    def draw_normal(self, stage: str, shape: tuple[int, ...], distinct_count: int) -> Floats:
        """Draw (*shape, draw) standard normal variates. A smaller `distinct_count` gives a prefix of the draws."""
        variates = create_rng(self.seed, stage).standard_normal((distinct_count, *shape), np.float32)
        return np.ascontiguousarray(np.moveaxis(variates, 0, -1))
