"""Detection of uninformative columns, columns that may leak the target, and labels that look mistyped."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pandas as pd

from bayesnb.data.numbers import MISSING_MARKERS
from bayesnb.data.parsing import normalise_text
from bayesnb.data.summary import DatasetSummary
from bayesnb.preprocessing.dates import screen_numeric_dates, screen_text_dates
from bayesnb.preprocessing.identifiers import (
    MIN_IDENTIFIER_ROWS,
    are_serial_numbers,
    are_unique_keys,
    has_identifier_name,
)
from bayesnb.preprocessing.sentinels import SENTINEL_VALUES
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.exceptions import Finding, format_list

# Matches "5 kg", "USD 5", "~5", "5 mg/m2" and "0:05:10", but not an interval such as "5-9".
NUMBER_WITH_UNIT = re.compile(r"(?:\W{0,2}|[A-Z]{3} )\d[\d.,:]*\s?[^\d\s]{0,8}(?:(?<=m)[23])?")
EXCLUSION_REMEDY = "To keep such a column, set its family in `families`. Numbers must be written without units."
DROP_REMEDY = "To exclude a column, drop it from X (--drop). To confirm it as a feature, set its family in `families`."
MESSAGE_TEMPLATES = {
    "uninformative": "Excluded as constant or empty: {}.",
    "identifier": "Excluded as identifiers or free text, which can leak the target: {}. " + EXCLUSION_REMEDY,
    "target": "Excluded as a copy of the target: {}. Drop it from X.",
    "date": "Excluded as dates: {}. Convert a date to a number, such as an age, or to a category, such as a month. "
    "If the column is not a date, set its family in `families`.",
    "possible_date": "Kept as features, but they could be dates, which can leak the target: {}. " + DROP_REMEDY,
    "possible_identifier": "Kept as features, but either their names or their values resemble identifiers: {}. "
    "Pass a subject's identifier as `groups` (--group). " + DROP_REMEDY,
    "row_order": "These integer columns increase with the row order: {}. Drop any that is an identifier.",
    "stray_text": "Read as categorical, because some values are not numeric: {}. If that is wrong, correct the values.",
    "numbers_as_text": "Read as categorical, because the numbers are stored as text: {}. Set the family in `families`.",
    "units": "Read as categorical, because the numbers have units: {}. Remove the units, or set the family.",
    "similar_levels": "Some levels differ only in letter case, spacing or a full stop, in {}. "
    "If they are the same level, merge them (--ignore-case). Otherwise set the column's family to 'categorical'.",
    "gap_as_level": "A common missing-value marker, such as NA, was read as a level in {}. "
    "If it marks missing values, declare it (--missing NA). Otherwise set the column's family to 'categorical'.",
}
EXCLUDED_KINDS = ("uninformative", "identifier", "target", "date")  # the kinds of finding that exclude a column
# Missing-value markers written by software: words, Stata's . and .a, and spreadsheet errors in any language.
SOFTWARE_MISSING_MARKER = re.compile(r"(?i)n/?a|<na>|nan|null|\\n|\(blank\)|\.[a-z]?|#n/?[adv]|#\S+[!?]")
MISSING_LABELS = {marker.casefold() for marker in MISSING_MARKERS} - {
    "none",
    "nil",
}  # those two are plausible class names
UNLABELLED_MARKER = re.compile(r"unknown|un(labell?ed|classified|assigned)|no[t]?[ _]label(l?ed)?|未知|未标[注记]")
MAX_NUMERIC_LEVELS = 20  # a text column with more distinct numbers may contain measurements


def screen_columns(
    summary: DatasetSummary, declared_columns: Collection[str | None], informative_missing: bool = False
) -> list[Finding]:
    """Return findings on the columns and labels. Those in EXCLUDED_KINDS name the columns to exclude."""
    columns_by_kind = defaultdict(list)
    for index, name in enumerate(summary.names):
        levels, values = summary.sample.table.levels.get(name), summary.sample.table.values[:, index]
        level_counts = summary.level_counts.get(name)
        has_variation = (
            len(level_counts.levels) > 1
            if level_counts
            else levels is not None or summary.minima[index] < summary.maxima[index]
        )
        directions = summary.sample.table.censoring_directions
        if not has_variation and directions is not None:  # a censored value differs from an equal uncensored value
            has_variation = directions[:, index].any() and (~np.isnan(values) & (directions[:, index] == 0)).any()
        if not has_variation:
            has_informative_missing = informative_missing and 0 < np.isnan(values).sum() < len(values)
            finding_kind: str | None = None if has_informative_missing else "uninformative"
        elif name in declared_columns:
            finding_kind = None
        elif name == summary.target and _is_constant_within_classes(values, summary.sample.labels):
            finding_kind = "target"
        elif levels is None:
            finding_kind = _screen_numeric_column(name, values[~np.isnan(values)], summary, index)
        else:
            finding_kind = _screen_text_column(name, levels, values[~np.isnan(values)])
        if finding_kind:
            columns_by_kind[finding_kind].append(name)
    findings = [
        Finding(
            kind,
            "note" if kind in ("uninformative", "row_order") else "warning",
            MESSAGE_TEMPLATES[kind].format(format_list(names)),
            tuple(names),
        )
        for kind, names in columns_by_kind.items()
    ]
    return [*findings, *_screen_labels(summary.classes.tolist(), summary.class_weight)]


def _screen_labels(classes: list[object], class_weight: Floats) -> Iterator[Finding]:
    """Report near-duplicate class labels, and labels that look like missing values."""
    text_labels = [label for label in classes if isinstance(label, str)]
    if near_duplicates := _find_near_duplicates(text_labels):
        message = (
            f"The classes {format_list(near_duplicates)} differ only in spaces or letter case. "
            "If they are the same class, merge them."
        )
        yield Finding("similar_labels", "warning", message)
    has_plus_label = any(label.strip() in ("+", "＋") for label in text_labels)  # then a dash is a negative result
    missing_markers = [
        label
        for label in text_labels
        if _is_missing_marker(label.strip()) and not (has_plus_label and label.strip() in "-–—－")
    ]
    unlabelled_markers = [label for label in text_labels if UNLABELLED_MARKER.fullmatch(normalise_text(label))]
    if suspect_labels := missing_markers + unlabelled_markers or _find_sentinel_labels(classes, class_weight):
        message = (
            f"{format_list(suspect_labels)} was taken as a class. If it marks a missing label, drop those rows, "
            "or learn from them with sklearn.semi_supervised.SelfTrainingClassifier."
        )
        yield Finding("gap_as_label", "warning", message)


def _is_missing_marker(label: str) -> bool:
    return label.casefold() in MISSING_LABELS or bool(SOFTWARE_MISSING_MARKER.fullmatch(label))


def _find_sentinel_labels(classes: list[object], class_weight: Floats) -> list[object]:
    """Return labels such as -1 or 99, if the remaining classes are words, or are numbered from 0 or 1."""
    numbers = pd.to_numeric(pd.Series(classes, dtype=object), errors="coerce").astype(float)
    is_sentinel = numbers.isin(SENTINEL_VALUES) & (numbers != 9)  # 9 is a usual class number
    regular_labels = numbers[~is_sentinel]
    if len(regular_labels) < 2 or not (regular_labels.between(0, 50).all() or regular_labels.isna().all()):
        return []
    # -1, 0 and 1 form an ordinal scale, unless most rows have -1, which is scikit-learn's marker of an unlabelled row.
    is_sentinel &= (numbers != -1) | (not regular_labels.max() <= 1) | (class_weight >= class_weight.sum() / 2)
    return [label for label, is_suspect in zip(classes, is_sentinel, strict=True) if is_suspect]


def _find_near_duplicates(names: Iterable[str]) -> list[str]:
    """Return the first set of names that are equal after `normalise_text`, or an empty list."""
    spellings = defaultdict(list)
    for name in names:
        spellings[normalise_text(name)].append(name)
    return next((variants for variants in spellings.values() if len(variants) > 1), [])


def _screen_text_column(name: str, levels: tuple[str, ...], codes: Floats) -> str | None:
    """Return the kind of finding for a text column with these non-missing `codes`, or None."""
    counts = np.bincount(codes.astype(int), minlength=len(levels))
    if date_kind := screen_text_dates(name, levels, counts):
        return date_kind
    if len(codes) >= MIN_IDENTIFIER_ROWS and len(levels) >= 0.9 * len(codes):
        return "identifier"
    is_number = pd.notna(pd.to_numeric(np.array(levels, dtype=object), errors="coerce"))
    if is_number.all():
        return "numbers_as_text" if len(levels) > max(MAX_NUMERIC_LEVELS, len(codes) / 10) else None
    non_numeric_count = counts[~is_number].sum()
    if non_numeric_count <= max(1, len(codes) / 10) and non_numeric_count < len(codes) / 2:
        return "stray_text"
    if len(levels) > MAX_NUMERIC_LEVELS / 2 and all(
        NUMBER_WITH_UNIT.fullmatch(level) or level in MISSING_MARKERS for level in levels
    ):
        return "units"
    if any(map(SOFTWARE_MISSING_MARKER.fullmatch, levels)):
        return "gap_as_level"
    if _find_near_duplicates(levels):
        return "similar_levels"
    return "possible_identifier" if has_identifier_name(name) and len(levels) > 2 else None


def _screen_numeric_column(name: str, values: Floats, summary: DatasetSummary, column_index: int) -> str | None:
    """Return the kind of finding for a numeric column with these non-missing `values`, or None."""
    if not len(values):
        return None
    date_kind = screen_numeric_dates(name, values)
    if date_kind == "date" or len(values) < MIN_IDENTIFIER_ROWS or (values % 1).any():
        return date_kind
    range_size = summary.maxima[column_index] - summary.minima[column_index] + 1
    is_serial = are_serial_numbers(values, range_size, len(values) if summary.has_every_row else summary.rows_seen)
    if (is_serial and has_identifier_name(name)) or are_unique_keys(name, values):
        return "identifier"
    if is_serial or (has_identifier_name(name) and range_size > 2):  # `student` may be a binary attribute
        return date_kind or "possible_identifier"
    return date_kind or ("row_order" if (np.diff(values) > 0).all() else None)


def _is_constant_within_classes(values: Floats, labels: Ints) -> bool:
    return bool((pd.Series(values).groupby(labels).nunique() <= 1).all())
