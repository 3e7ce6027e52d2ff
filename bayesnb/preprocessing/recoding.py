"""Recoding of circular and multi-select columns, so that schema inference and encoding see numbers and levels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.data.circular import PERIODS
from bayesnb.data.parsing import Levels, ParsedTable, find_indices, translate_codes
from bayesnb.data.statistics import LevelCounts
from bayesnb.data.summary import DatasetSummary
from bayesnb.families.base import Column
from bayesnb.families.input_families import INPUT_FAMILY_KINDS, Circular, InputFamily, MultiSelect
from bayesnb.preprocessing import circular, multi_select
from bayesnb.preprocessing.request import AUTO, FamilyRequest
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.belief import Belief
from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import Finding, InputError, format_list, format_value

type InputFamilies = Mapping[str, InputFamily]  # by column name
type Beliefs = dict[str, dict[int, Belief]]


def infer_input_families(summary: DatasetSummary, request: FamilyRequest, beliefs: Beliefs) -> InputFamilies:
    """Return the family of each column that is declared or detected to be circular or multi-select."""
    sample = summary.sample.limit_size()
    table, families = sample.table, dict[str, InputFamily]()
    for index, name in enumerate(table.names):
        requested_name = request.named.get(name, AUTO)
        if name in table.levels:
            answers = table.levels[name]
            may_detect = requested_name == AUTO and name not in table.orders
            if requested_name == MultiSelect.name or (may_detect and multi_select.are_multi_select(answers)):
                families[name] = multi_select.find_separators(answers)
        elif name in table.circular_kinds or (name not in request.named and request.numeric in PERIODS):
            kind = table.circular_kinds.get(name) or INPUT_FAMILY_KINDS[request.numeric]
            families[name] = circular.fit_circular_family(
                kind, table.values[:, index], sample.labels, sample.weights, may_fold=name not in beliefs
            )
    return families


def recode_summary(summary: DatasetSummary, families: InputFamilies) -> DatasetSummary:
    """Return `summary` with unwrapped circular columns, and with the options as the levels of a multi-select column."""
    if not families:
        return summary
    table = summary.sample.table
    options = {
        name: multi_select.collect_options(family, table.levels[name])
        for name, family in families.items()
        if isinstance(family, MultiSelect)
    }
    table = _recode_columns(table, families, options)
    is_recoded = np.isin(table.names, list(families))
    option_counts = {
        name: LevelCounts(np.array(levels, dtype=object), np.zeros((len(summary.classes), len(levels))))
        for name, levels in options.items()
    }
    return replace(
        summary,
        sample=replace(summary.sample, table=table),
        minima=np.where(is_recoded, np.fmin.reduce(table.values, initial=np.inf), summary.minima),
        maxima=np.where(is_recoded, np.fmax.reduce(table.values, initial=-np.inf), summary.maxima),
        level_counts=summary.level_counts | option_counts,  # schema inference reads only their levels
    )


def recode_beliefs(beliefs: Beliefs, families: InputFamilies) -> Beliefs:
    """Return `beliefs` on the scale of the recoded columns."""
    recoded = dict(beliefs)
    for name in beliefs.keys() & families.keys():
        if isinstance(family := families[name], MultiSelect):
            raise InputError(
                f"priors names {format_value(name)}, but the multi_select family accepts no Belief. Split the column "
                "with Series.str.get_dummies, and state a belief for each option."
            )
        recoded[name] = {label: circular.unwrap_belief(family, belief) for label, belief in beliefs[name].items()}
    return recoded


def attach_input_families(schema: Schema, families: InputFamilies) -> Schema:
    """Return the schema that was inferred from a recoded summary, with the families that recode new rows."""

    def attach_family(column: Column) -> Column:
        family = families.get(column.name)
        adapted = circular.adapt_column(column) if isinstance(family, Circular) else column
        return replace(adapted, input_family=family) if family else column

    return replace(schema, columns=tuple(map(attach_family, schema.columns)))


def report_input_families(schema: Schema) -> Iterator[Finding]:
    """Yield a note that states how each recoded column is modelled."""
    descriptions = {}
    for column in schema.columns:
        match family := column.input_family:
            case Circular():
                unit = "hours" if family.name == "time_of_day" else "degrees"
                end = family.start + family.period / (2 if family.is_folded else 1)
                detail = f"{'folded' if family.is_folded else 'unwrapped'} onto {family.start:g} to {end:g} {unit}"
            case MultiSelect():
                detail = f"with the options {format_list(column.levels)}"
            case _:
                continue
        descriptions[column.name] = f"{format_value(column.name)} as {family.name}, {detail}"
    if descriptions:
        yield Finding("recoded", "note", f"Read {'; '.join(descriptions.values())}.", tuple(descriptions))


def recode_table(schema: Schema, table: ParsedTable) -> ParsedTable:
    """Return `table` with unwrapped circular columns, and one option of each multi-select answer.

    That option is an unseen one if there is any, so that it is reported like an unseen level.
    """
    families = {column.name: column.input_family for column in schema.columns if column.input_family}
    options = {column.name: column.levels for column in schema.columns if column.input_family}
    return _recode_columns(table, families, options) if families else table


def fill_indicators(schema: Schema, table: ParsedTable, encoded_values: Floats) -> None:
    """Write the input families' indicators of `table` into the (row, encoded column) `encoded_values`."""
    for index, encoded_indices in schema.recoded_indices.items():
        column, values = schema.columns[index], table.values[:, index]
        match family := column.input_family:
            case MultiSelect():
                indicators, _ = multi_select.encode_answers(family, table.levels.get(column.name, ()), column.levels)
                indicators = np.vstack([indicators, np.full(len(column.levels), np.nan)])
                encoded_values[:, encoded_indices] = indicators[np.nan_to_num(values, nan=-1).astype(int)]
            case Circular(is_folded=True):
                encoded_values[:, encoded_indices[-1]] = circular.encode_reflection(family, values)


def apply_indicators(schema: Schema, decoded: dict[str, Any], encoded_values: Floats) -> None:
    """Restore the multi-select answers and the reflected values in `decoded`, which is keyed by column name."""
    for index, encoded_indices in schema.recoded_indices.items():
        column, indicators = schema.columns[index], encoded_values[:, encoded_indices]
        match family := column.input_family:
            case MultiSelect():
                decoded[column.name] = multi_select.decode_answers(family, indicators, column.levels)
            case Circular(is_folded=True):
                values = decoded[column.name]
                decoded[column.name] = np.where(indicators[:, -1] == 1, family.reflect_values(values), values)


def _recode_columns(table: ParsedTable, families: InputFamilies, options: Mapping[str, Levels]) -> ParsedTable:
    values, levels = table.values.copy(), dict(table.levels)
    for index, (name, family) in zip(find_indices(families, table.names), families.items(), strict=True):
        if isinstance(family, Circular):
            values[:, index] = circular.unwrap_column(family, name, values[:, index])
        elif name in levels:
            _, examples = multi_select.encode_answers(family, levels[name], options[name])
            levels[name] = tuple(sorted(set(examples)))
            values[:, index] = translate_codes(values[:, index], find_indices(examples, levels[name]))
    return replace(table, values=values, levels=levels)
