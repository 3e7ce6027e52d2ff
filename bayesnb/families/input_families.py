"""Families that recode a column's input values, which an ordinary family then models."""

import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayesnb.data.circular import PERIODS
from bayesnb.data.numbers import Kind
from bayesnb.data.parsing import Levels
from bayesnb.utils.arrays import Bools, Floats

INDICATOR_LEVELS = ("no", "yes")


@dataclass(frozen=True)
class Circular:
    """Times of day in hours, or angles in degrees. The circle is cut at `start`, and unwrapped onto a line.

    Values that cover the whole circle have no such cut: neighbours across it would lie at opposite ends of the line.
    They are folded instead. The second half of the period is reflected onto the first, which is continuous, and an
    indicator records the half.
    """

    name: Kind  # a key of PERIODS
    start: float
    is_folded: bool = False

    @property
    def kind(self) -> Kind:
        return self.name

    @property
    def period(self) -> float:
        return PERIODS[self.name]

    def list_indicators(self, levels: Levels) -> Levels:
        """Return the names of the indicators that the model has in addition to the column itself."""
        return (f"{self.start + self.period / 2:g} to {self.start + self.period:g}",) if self.is_folded else ()

    def unwrap_values(self, values: Floats) -> Floats:
        """Shift `values` by whole periods into [start, start + period).

        >>> Circular("time_of_day", 12.0).unwrap_values(np.array([23.5, 0.5]))
        array([23.5, 24.5])
        """
        return values - self.period * np.floor((values - self.start) / self.period)

    def find_reflected(self, values: Floats) -> Bools:
        """Return where `values` are in the half of the period that folding reflects."""
        return (self.unwrap_values(values) > self.start + self.period / 2) & self.is_folded

    def reflect_values(self, unwrapped: Floats) -> Floats:
        """Reflect about the middle of the period. This is its own inverse."""
        return 2 * self.start + self.period - unwrapped


@dataclass(frozen=True)
class MultiSelect:
    """Answers that list several options. The column's levels are the options, and each is a Bernoulli indicator."""

    name: ClassVar[str] = "multi_select"
    kind: ClassVar[Kind] = "level"

    separators: str  # the characters between options; the first is used to write answers

    def list_indicators(self, levels: Levels) -> Levels:
        """Return the names of the additional indicators. That of the first option replaces the column itself."""
        return levels[1:]

    def split_answer(self, answer: str) -> list[str]:
        """Return the options in `answer`. A separator inside brackets is part of an option.

        >>> MultiSelect(",").split_answer("Bus, Car (own, leased),")
        ['Bus', 'Car (own, leased)']
        """
        options = re.findall(rf"(?:[(（][^()（）]*[)）]|[^{re.escape(self.separators)}])+", answer)
        return [stripped for option in options if (stripped := option.strip())]


type InputFamily = Circular | MultiSelect

INPUT_FAMILY_KINDS: dict[str, Kind] = {"time_of_day": "time_of_day", "angle": "angle", MultiSelect.name: "level"}
