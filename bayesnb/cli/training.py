"""Loading of a spec's training data, and fitting of its model."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from bayesnb import BayesianNB, InputError
from bayesnb.cli.dialects import annotate_encoding_errors, store_dialect
from bayesnb.cli.parameters import merge_families
from bayesnb.cli.spec import Spec
from bayesnb.cli.tables import NUMERIC_FAMILIES, RECODED_FAMILIES, read_with_progress
from bayesnb.reading import TextColumn
from bayesnb.utils.exceptions import format_row, format_value, suggest_choice

type Batch = tuple[pd.DataFrame, pd.Series, pd.Series | None, pd.Series | None]  # X, y, sample_weight, groups


@dataclass(frozen=True)
class TrainingSetup:
    """An unfitted estimator and its in-memory training data."""

    model: BayesianNB
    X: Any
    y: pd.Series
    sample_weight: pd.Series | None
    groups: pd.Series | None
    text_column: TextColumn | None

    @classmethod
    def from_spec(cls, spec: Spec) -> TrainingSetup:
        """Read the entire table of `spec`, and convert its text column, if any, to word counts."""
        X, y, sample_weight, groups = _split_columns(pd.concat(_read_training_chunks(spec)), spec)
        if spec.text is None:
            return cls(BayesianNB(**spec.model), X, y, sample_weight, groups, None)
        text_column = TextColumn.from_table(X, spec.text)
        return cls(
            BayesianNB(**merge_families(spec.model, text_column.families)),
            text_column.counted(X),
            y,
            sample_weight,
            groups,
            text_column,
        )


def fit_from_spec(spec: Spec) -> BayesianNB:
    """Fit the model of `spec`, and store in `notes_` the settings needed to read new files."""
    model = BayesianNB(**spec.model)
    with annotate_encoding_errors(spec.table, spec.read):
        if model.can_stream and spec.text is None:  # building a vocabulary requires all documents
            model.fit_batches(lambda: (_split_columns(chunk, spec) for chunk in _read_training_chunks(spec)))
        else:
            setup = TrainingSetup.from_spec(spec)
            model = setup.model.fit(setup.X, setup.y, setup.sample_weight, setup.groups)
            if setup.text_column:
                model.notes_["text"] = asdict(setup.text_column)
    if spec.group:
        model.notes_["group"] = spec.group
    store_dialect(model, spec.table, spec.read)
    return model


def _read_training_chunks(spec: Spec) -> Iterator[pd.DataFrame]:
    families = spec.model.get("families")
    column_families = families if isinstance(families, Mapping) else {}
    text_names = [*spec.drop, *spec.ordinal_columns, *filter(None, [spec.group, spec.text])]
    numeric_names = [*spec.counts, *filter(None, [spec.weight])]
    for chunk in read_with_progress(
        spec.table,
        spec.read,
        text=[
            *text_names,
            *(name for name, family in column_families.items() if family in ("categorical", *RECODED_FAMILIES)),
        ],
        numbers=[*numeric_names, *(name for name, family in column_families.items() if family in NUMERIC_FAMILIES)],
        required=[*text_names, *numeric_names],
        target=spec.target,
        ignore_case=spec.ignore_case,
    ):
        table = chunk.table
        for name in table.columns.intersection(
            [name for name, family in column_families.items() if family == "ordinal"]
        ):
            table[name] = _convert_to_ordinal(table[name], spec.order.get(name), spec.ignore_case)
        if spec.target in spec.order:
            table[spec.target] = _convert_to_ordinal(table[spec.target], spec.order[spec.target], spec.ignore_case)
        yield table


def _split_columns(table: pd.DataFrame, spec: Spec) -> Batch:
    sample_weight, groups = (table[name] if name else None for name in (spec.weight, spec.group))
    return table.drop(columns=spec.non_feature_columns), table[spec.target], sample_weight, groups


def _convert_to_ordinal(column: pd.Series, levels: list[str] | None, ignore_case: bool) -> pd.Series:
    """Convert `column` to an ordered categorical with `levels`. A numeric column without `levels` is unchanged."""
    if levels is None:
        if pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        raise InputError(
            f"Column {format_value(column.name)} is ordinal but not numeric. "
            "Specify its levels with --order COLUMN LOW … HIGH."
        )
    if ignore_case:
        spellings = {level.casefold(): level for level in levels}
        column = column.map(lambda value: spellings.get(value.casefold(), value), na_action="ignore")
    if (is_unlisted := column.notna() & ~column.isin(levels)).any():
        value, row_label = column[is_unlisted].iloc[0], format_row(column.index, is_unlisted.argmax())
        raise InputError(
            f"Column {format_value(column.name)} contains {format_value(value)} in {row_label}, "
            f"which is not listed in its order. {suggest_choice(value, levels)} "
            "If it marks a missing value, pass it to --missing."
        )
    return column.astype(pd.CategoricalDtype(levels, ordered=True))
