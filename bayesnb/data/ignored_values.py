"""The warning for values that are ignored at prediction. Warnings from the chunks of a file can be summed."""

from collections.abc import Mapping
from dataclasses import dataclass

from bayesnb.utils.exceptions import BayesNBWarning, format_list, format_value

MAX_LISTED_COLUMNS, MAX_LISTED_VALUES = 5, 4
MAX_EXAMPLE_VALUES = 100  # example values stored per column; the message lists and counts the distinct ones


@dataclass(frozen=True)
class IgnoredValues:
    """The ignored values of one column."""

    count: int
    first_row: str
    first_values: tuple[str | float, ...]

    def __add__(self, other: IgnoredValues) -> IgnoredValues:
        example_values = (self.first_values + other.first_values)[:MAX_EXAMPLE_VALUES]
        return IgnoredValues(self.count + other.count, self.first_row, example_values)

    def format_phrase(self, column_name: str) -> str:
        """Format the example values, the column name and the count for the warning message."""
        detail = f"{self.count:,} values" if self.count > 1 else f"1 value, in {self.first_row}"
        examples = format_list(dict.fromkeys(self.first_values), MAX_LISTED_VALUES)
        return f"{examples} in column {format_value(column_name)} ({detail})"


class IgnoredValuesWarning(BayesNBWarning):
    """Warning that lists the values that were discounted or treated as missing, and the reason.

    >>> first = IgnoredValuesWarning("Typos", {"mass": IgnoredValues(1, "row 7", (510.0,))})
    >>> print(first + IgnoredValuesWarning("Typos", {"mass": IgnoredValues(2, "row 90", (490.0, 510.0))}))
    Typos: 510, 490 in column 'mass' (3 values).
    """

    kind = "ignored_values"

    def __init__(self, reason: str, columns: Mapping[str, IgnoredValues]) -> None:
        super().__init__(reason, columns)
        self.reason, self.columns = reason, columns

    def __add__(self, other: IgnoredValuesWarning) -> IgnoredValuesWarning:
        columns = dict(self.columns)
        for name, ignored in other.columns.items():
            columns[name] = columns[name] + ignored if name in columns else ignored
        return IgnoredValuesWarning(self.reason, columns)

    def __str__(self) -> str:
        descriptions = [
            ignored.format_phrase(name) for name, ignored in list(self.columns.items())[:MAX_LISTED_COLUMNS]
        ]
        unlisted_count = len(self.columns) - len(descriptions)
        suffix = f", and more in {unlisted_count} other columns" if unlisted_count else ""
        return f"{self.reason}: {'; '.join(descriptions)}{suffix}."
