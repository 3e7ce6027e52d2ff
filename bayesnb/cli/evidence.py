"""Conversion of the long-format result of `explain` to wide format, with an output row per input row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import BayesianNB
from bayesnb.cli.tables import get_text_column

ITEM_SEPARATOR = " | "  # joins the items of a list in a single field
CLASS_PRIOR_LABEL = "(class prior)"
WORD_EVIDENCE_COLUMN = "evidence_(words)"
STATISTIC_SUFFIXES = {"evidence": "", "lower": "_lower", "upper": "_upper"}


def iter_evidence_columns(
    model: BayesianNB, X: Any, predicted_labels: Any, interval: float
) -> Iterator[tuple[str, Any]]:
    """Yield (name, values) for each column's evidence for the predicted class, the top words, and the outliers."""
    table = model.explain(X, interval).reset_index()
    table["row"] = pd.factorize(table["row"])[0]
    table = table[table["class"].to_numpy() == predicted_labels[table["row"]]]
    row_index = pd.RangeIndex(len(predicted_labels))

    dense_names = [CLASS_PRIOR_LABEL, *(name for name, family in model.families_.items() if family != "multinomial")]
    is_dense = table["column"].isin(dense_names)
    for name, column_evidence in table[is_dense].groupby("column", sort=False):
        yield from (
            (f"evidence_{name}{suffix}", column_evidence[statistic].to_numpy())
            for statistic, suffix in STATISTIC_SUFFIXES.items()
        )
    if "multinomial" in model.families_.values():
        yield WORD_EVIDENCE_COLUMN, _join_by_row(_format_word_evidence(model, table[~is_dense]), row_index)
    yield "wild", _join_by_row(table[table["wild"]].set_index("row")["column"], row_index)


def _format_word_evidence(model: BayesianNB, table: pd.DataFrame) -> pd.Series:
    """Format each word's evidence, indexed by row. The top words vary by row, so they can't be output columns."""
    words = text_column.words if (text_column := get_text_column(model)) else {}
    items = [
        f"{words.get(name, name)} = {evidence:z.2f} ({lower:z.2f} to {upper:z.2f})"
        for name, evidence, lower, upper in table[["column", *STATISTIC_SUFFIXES]].to_numpy()
    ]
    return pd.Series(items, np.asarray(table["row"]))


def _join_by_row(items: pd.Series, row_index: pd.Index) -> Any:
    return items.groupby(level=0).agg(ITEM_SEPARATOR.join).reindex(row_index).astype("str").array
