"""The bins of a scorecard's columns: levels, or ranges between round numbers. The last bin holds missing values."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import special

from bayesnb.data.numbers import BELOW
from bayesnb.data.parsing import Levels, ParsedTable, find_indices, translate_codes
from bayesnb.families.base import Column
from bayesnb.families.input_families import INDICATOR_LEVELS, MultiSelect
from bayesnb.preprocessing.multi_select import encode_answers
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero

MISSING_LABEL = "(missing)"
CUT_LEVELS = special.ndtr(np.linspace(-2.2, 2.2, 24))  # a cut lies between each two of these quantiles
KNOT_COUNT = 5  # of the piecewise linear function that smooths a numeric column's points


@dataclass(frozen=True)
class Bins:
    """The bins of one column. A numeric bin includes its lower cut."""

    column_name: str
    levels: Levels | None  # None for a numeric column
    cuts: Floats

    @property
    def name(self) -> str:
        return self.column_name

    @property
    def count(self) -> int:
        return 1 + (len(self.cuts) + 1 if self.levels is None else len(self.levels))

    def assign_rows(self, table: ParsedTable) -> Ints:
        """Return the (row,) bin indices."""
        values = _read_values(table, self.column_name)
        if self.levels is None:
            values = np.where(np.isnan(values), np.nan, np.searchsorted(self.cuts, values, side="right"))
        else:
            values = translate_codes(values, self._find_level_indices(table.levels.get(self.column_name, ())))
        return np.nan_to_num(values, nan=self.count - 1).astype(int)

    def _find_level_indices(self, input_levels: Levels) -> Ints:
        return find_indices(input_levels, self.levels)

    def build_basis(self, bin_indices: Ints) -> Floats:
        """Return a (bin, function) basis for the points, centred so that a missing value scores the mean by default."""
        counts = np.bincount(bin_indices, minlength=self.count)[:-1]
        basis = np.eye(len(counts))
        if len(self.cuts) >= KNOT_COUNT:
            edges = np.concatenate([[2 * self.cuts[0] - self.cuts[1]], self.cuts, [2 * self.cuts[-1] - self.cuts[-2]]])
            centres = (edges[1:] + edges[:-1]) / 2
            knots = np.quantile(centres, np.linspace(0, 1, KNOT_COUNT))
            basis = np.column_stack([np.interp(centres, knots, row) for row in np.eye(KNOT_COUNT)])
        if self.levels is None:
            basis = basis[:, ::-1].cumsum(axis=1)  # the coefficients are then increments, so shrinkage smooths them
        basis = basis - divide_or_zero(counts @ basis, counts.sum())
        return np.block([[basis, np.zeros((len(basis), 1))], [np.zeros(basis.shape[1]), 1]])

    def label_points(self, points: Ints) -> list[tuple[str, int]]:
        """Pair the (bin,) `points` with labels, merging adjacent ranges that have equal points."""
        if self.levels is not None:
            return list(zip([*self.levels, MISSING_LABEL], points.tolist(), strict=True))
        change_indices = np.flatnonzero(np.diff(points[:-1]))
        cuts = [f"{cut:z.12g}" for cut in self.cuts[change_indices]]
        inner_labels = (f"{low} to <{high}" for low, high in pairwise(cuts))
        labels = [f"<{cuts[0]}", *inner_labels, f"≥{cuts[-1]}"] if cuts else ["any"]
        return list(zip([*labels, MISSING_LABEL], points[[*change_indices, -2, -1]].tolist(), strict=True))


@dataclass(frozen=True)
class OptionBins(Bins):
    """The bins of one option of a multi-select column: whether an answer lists it."""

    family: MultiSelect
    options: Levels
    option_index: int

    @property
    def name(self) -> str:
        return f"{self.column_name}: {self.options[self.option_index]}"

    def _find_level_indices(self, input_levels: Levels) -> Ints:
        indicators, _ = _encode_answers(self.family, input_levels, self.options)
        return np.nan_to_num(indicators[:, self.option_index], nan=-1).astype(int)


_encode_answers = lru_cache(maxsize=1)(encode_answers)  # every option of a column parses the same answers


def build_bins(column: Column, table: ParsedTable) -> list[Bins]:
    """Return the bins of `column` or, if it is a multi-select column, of each of its options."""
    if isinstance(family := column.input_family, MultiSelect):
        return [
            OptionBins(column.name, INDICATOR_LEVELS, np.zeros(0), family, column.levels, index)
            for index in range(len(column.levels))
        ]
    if column.name in table.levels:
        return [Bins(column.name, column.levels, np.zeros(0))]
    values = _read_values(table, column.name)
    return [Bins(column.name, None, _select_cuts(np.sort(values[np.isfinite(values)])))]


def _read_values(table: ParsedTable, column_name: str) -> Floats:
    """Return a column's values, with a left-censored one just below its limit, or at -inf if that is not stated."""
    index = table.names.index(column_name)
    values = table.values[:, index]
    if table.censoring_directions is None:
        return values
    below_limits = np.where(np.isnan(values), -np.inf, np.nextafter(values, -np.inf))
    return np.where(table.censoring_directions[:, index] == BELOW, below_limits, values)


def _select_cuts(sorted_values: Floats) -> Floats:
    """Return round numbers that divide `sorted_values` near their quantiles, and between any frequent values."""
    if not len(sorted_values):
        return sorted_values
    quantiles = np.unique(np.quantile(sorted_values, [0, *CUT_LEVELS, 1], method="nearest"))
    return np.array([_find_round_number(low, high) for low, high in pairwise(quantiles)])


def _find_round_number(low: float, high: float) -> float:
    """Return the number in (low, high] with the fewest digits that is nearest to the midpoint."""
    for exponent in range(int(np.ceil(np.log10(max(abs(low), abs(high))))), -20, -1):
        for step in (10.0**exponent, 10.0**exponent / 2):
            multiples = np.floor((low + high) / 2 / step + 0.5) + np.array([0, 1])
            for candidate in (float(f"{multiple * step:.12g}") for multiple in multiples):
                if low < candidate <= high:
                    return candidate
    return high
