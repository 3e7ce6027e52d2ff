"""Reading of files with the column types that a fitted model expects."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bayesnb import BayesianNB
from bayesnb.reading import Dialect, TableChunk, TextColumn, read_parts
from bayesnb.utils.progress import create_progress_bar

NUMERIC_FAMILIES = ("gaussian", "lognormal", "power", "student_t", "count", "multinomial")
RECODED_FAMILIES = ("time_of_day", "angle", "multi_select")  # the estimator parses their text
CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?")


def get_text_column(model: BayesianNB) -> TextColumn | None:
    """Return the free-text column and vocabulary stored in `model.notes_`, or None."""
    return TextColumn(**model.notes_["text"]) if "text" in model.notes_ else None


def get_input_families(model: BayesianNB) -> dict[str, str]:
    """Return {column: family} for the file columns that `model` uses. A text column replaces its word counts."""
    if text_column := get_text_column(model):
        return {name: family for name, family in model.families_.items() if family != "multinomial"} | {
            text_column.column: "text"
        }
    return model.families_


def build_features(model: BayesianNB, rows: Any) -> Any:
    """Return `rows` with the model's text column, if any, converted to word counts."""
    return text_column.counted(rows) if (text_column := get_text_column(model)) else rows


def read_model_chunks(model: BayesianNB, path: Path, dialect: Dialect, **options: Any) -> Iterator[TableChunk]:
    """Read a file in chunks, parsing the model's columns as in training. The remaining columns are not parsed."""
    families, levels = get_input_families(model), model.levels_
    # If all levels are numbers, parse the column as numeric, so that "1.0" matches the level "1" and "NA" is missing.
    text_names = [name for name, values in levels.items() if not all(map(CANONICAL_NUMBER.fullmatch, values))]
    text_names += [name for name, family in families.items() if family in ("text", *RECODED_FAMILIES)]
    numeric_names = [
        name for name, family in families.items() if name not in levels and family in (*NUMERIC_FAMILIES, "ordinal")
    ]
    return read_with_progress(path, dialect, text=text_names, numbers=numeric_names, only=list(families), **options)


def read_labelled_table(
    model: BayesianNB, path: Path, dialect: Dialect, target: str, **options: Any
) -> tuple[pd.DataFrame, pd.Series]:
    """Read (X, y) for scoring or refitting `model`, with the labels converted to those in `model.classes_`."""
    table = pd.concat(chunk.table for chunk in read_model_chunks(model, path, dialect, target=target, **options))
    labels = table.pop(target)
    families = model.families_
    for name, levels in model.levels_.items():
        if families[name] == "ordinal" and name in table:
            table[name] = _convert_to_ordered(table[name], levels)
    return table, labels.map(lambda label: resolve_class_label(str(label), model.classes_), na_action="ignore")


def resolve_class_label(text: str, classes: Collection[Any]) -> Any:
    """Return the label in `classes` that matches `text`. Unmatched text is returned, for the estimator to reject."""
    labels_by_text = {f"{label:.0f}" if isinstance(label, float) else str(label).strip(): label for label in classes}
    labels_by_casefold = {name.casefold(): label for name, label in labels_by_text.items()}
    return labels_by_text.get(text, labels_by_casefold.get(text.casefold(), text))


def read_with_progress(path: Path, dialect: Dialect, **options: Any) -> Iterator[TableChunk]:
    """Yield the chunks of `read_parts` while updating a progress bar."""
    with create_progress_bar(f"Reading {path.name}", 1, None) as bar:
        for chunk in read_parts(path, dialect, **options):
            yield chunk
            bar.update(chunk.fraction_read - bar.n)


def _convert_to_ordered(column: pd.Series, levels: tuple[str, ...]) -> pd.Series:
    """Convert `column` to an ordered categorical. Unseen levels are appended, so that the model can warn about them."""
    values = column.map(lambda value: f"{value:.15g}" if isinstance(value, float) else value, na_action="ignore")
    return values.astype(pd.CategoricalDtype(list(dict.fromkeys([*levels, *values.dropna().unique()])), ordered=True))
