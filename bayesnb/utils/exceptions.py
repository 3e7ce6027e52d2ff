"""Exceptions, warnings and diagnostic findings, and utilities that format their messages."""

import difflib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


class InputError(ValueError):
    """Exception raised for invalid data, parameters or files.

    The message names the invalid input and how to correct it. An estimator that raises it keeps its previous fit.

    Examples
    --------
    >>> from bayesnb import InputError, read_table
    >>> try:
    ...     read_table("measurements.csv", header_row=0)
    ... except InputError as error:
    ...     print(error)
    --header-row must be at least 1; got 0.
    """


class BayesNBWarning(UserWarning):
    """Warning category for conditions that affect the results, such as outliers or a failure to converge.

    Attributes
    ----------
    kind : str or None
        The kind of the `Finding` that the warning reports, if there is one.

    See Also
    --------
    Finding : The record of a diagnostic. Findings of level "warning" are also emitted in this category.

    Examples
    --------
    Turn bayesnb's warnings into exceptions:

    >>> import warnings
    >>> from bayesnb import BayesNBWarning
    >>> with warnings.catch_warnings(action="error", category=BayesNBWarning):
    ...     try:
    ...         warnings.warn("Column 'mass' has 2 outliers.", BayesNBWarning)
    ...     except BayesNBWarning as warning:
    ...         print(warning)
    Column 'mass' has 2 outliers.
    """

    kind: str | None = None


def emit_warning(message: str | BayesNBWarning, kind: str | None = None) -> None:
    """Emit a `BayesNBWarning`, attributed to the first stack frame outside this package."""
    warning = BayesNBWarning(message) if isinstance(message, str) else message
    warning.kind = kind or warning.kind
    warnings.warn(warning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


@dataclass(frozen=True)
class Finding:
    """A diagnostic message about the training data or the fit.

    Iterate over a fitted model's `diagnostics_` to get its findings. The parameters are stored as read-only attributes.

    Parameters
    ----------
    kind : str
        Identifier of the check that produced the finding, such as "convergence" or "identifier".
    level : {"note", "warning"}
        Severity. A "warning" is also emitted as a `BayesNBWarning`; a "note" is only recorded.
    message : str
        Description of the condition and, where there is a remedy, of the remedy.
    columns : tuple of str, default=()
        Names of the affected columns.

    Examples
    --------
    >>> from bayesnb import Finding
    >>> finding = Finding("identifier", "warning", "Column 'id' was excluded.", ("id",))
    >>> print(finding)
    warning: Column 'id' was excluded.
    >>> finding.columns
    ('id',)
    """

    kind: str
    level: Literal["note", "warning"]
    message: str
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.level}: {self.message}"


def join_phrases(phrases: list[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `phrases` with commas, and count the remainder."""
    suffix = f", and {len(phrases) - max_count} more" if len(phrases) > max_count else ""
    return ", ".join(phrases[:max_count]) + suffix


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Format the first `max_items` items for a message, and count the remainder.

    >>> format_list("abc", max_items=2)
    "'a', 'b' and 1 more"
    """
    texts = [format_value(item) for item in items]
    return ", ".join(texts[:max_items]) + (f" and {len(texts) - max_items} more" if len(texts) > max_items else "")


def format_value(value: object) -> str:
    """Format `value` for a message: quoted if a string, without NumPy type names, and truncated to 60 characters."""
    text = repr(str(value)) if isinstance(value, str) else str(value).removesuffix(".0")
    return text if len(text) <= 60 else text[:57] + "..."


def format_count(count: float, noun: str) -> str:
    """Format a count with its noun, in the plural unless the count is 1."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_mass(prob: float) -> str:
    """Format the probability mass of an interval as a percentage, without rounding it.

    >>> format_mass(0.9), format_mass(0.995)
    ('90%', '99.5%')
    """
    return f"{100 * prob:.10g}%"


def format_row(row_index: Any, position: Any) -> str:
    """Format the label at `position` of a pandas index, with the index name, which states how rows are numbered.

    >>> import pandas as pd
    >>> format_row(pd.RangeIndex(9), 7), format_row(pd.RangeIndex(2, 11, name="file line"), 7)
    ('row 7 (by index)', 'row 9 (by file line)')
    """
    return f"row {row_index[position]} (by {row_index.name or 'index'})"


def build_unused_column_error(name: object, model_columns: Iterable[object]) -> InputError:
    """Create the error for a column `name` that is not in `model_columns`."""
    return InputError(f"The model uses no column {format_value(name)}. {suggest_choice(name, model_columns)}")


def suggest_choice(invalid_value: object, choices: Iterable[object], list_choices: bool = True) -> str:
    """Suggest the closest match to `invalid_value`. Without a close match, list `choices` if `list_choices` is true."""
    choices_by_text = {str(choice).casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(invalid_value).casefold(), choices_by_text, n=1)
    if matches:
        return f"Did you mean {format_value(choices_by_text[matches[0]])}?"
    return f"Choose from {format_list(choices_by_text.values())}." if list_choices else ""
