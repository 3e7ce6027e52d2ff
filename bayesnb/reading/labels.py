"""Consistent spelling of class labels and categorical levels across the chunks of a file."""

import pandas as pd

from bayesnb.data.numbers import MISSING_MARKERS
from bayesnb.data.parsing import format_level, normalise_text
from bayesnb.utils.exceptions import InputError, format_list, format_value


def unify_spellings(column: pd.Series, spellings: dict[str, str], merge: bool) -> pd.Series:
    """Merge values that differ only in letter case or whitespace, or raise `InputError` if `merge` is false.

    `spellings` maps normalised text to its first spelling. It is updated, so that it carries over to later chunks.
    """
    canonical_by_value = {
        value: spellings.setdefault(normalise_text(value), value) for value in column.dropna().unique()
    }
    for value, canonical in canonical_by_value.items():
        if not merge and format_level(value) != format_level(canonical):  # Unicode-equivalent spellings always merge
            raise InputError(
                f"Column {format_value(column.name)} contains {format_list([canonical, value])}, which differ "
                "only in letter case or whitespace. Correct them, or merge them with --ignore-case."
            )
    return column.map(canonical_by_value).astype(column.dtype)


def parse_labels(column: pd.Series) -> pd.Series:
    """Return class labels as strings.

    If all labels are numeric, "NA" is missing and "1.0" becomes "1". Non-integer labels are returned as floats, which
    the estimator rejects as a continuous target.
    """
    try:
        numbers = {
            text: float(text.replace(",", ".")) for text in column.dropna().unique() if text not in MISSING_MARKERS
        }
    except ValueError:
        return column
    if not numbers:
        return column
    if any(number % 1 for number in numbers.values()):
        return column.map(numbers)
    return column.map(
        {text: text if text.lstrip("-").isdigit() else format_level(value) for text, value in numbers.items()}
    )
