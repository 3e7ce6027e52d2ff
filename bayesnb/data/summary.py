"""Summaries of the training rows from which the schema is inferred. The summaries of batches can be summed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.class_order import merge_declared_orders, read_declared_order, sort_classes
from bayesnb.data.inputs import InputTable, read_groups
from bayesnb.data.numbers import Kind
from bayesnb.data.parsing import ParsedTable, find_indices, parse_table
from bayesnb.data.sample import SAMPLE_ROWS, RowSample, compute_sampling_keys
from bayesnb.data.statistics import LevelCounts, expand_class_axis
from bayesnb.data.validation import get_target_name, read_labels, read_weights
from bayesnb.utils.arrays import Bools, Floats, Ints, Labels, divide_or_zero
from bayesnb.utils.exceptions import InputError, format_list, format_value
from bayesnb.utils.limits import MAX_CLASSES, MAX_LEVELS
from bayesnb.utils.parallel import CHUNK_ELEMENTS


@dataclass(frozen=True)
class Batch:
    """Parsed and validated training rows, all of positive weight."""

    classes: Labels
    rows: RowSample
    row_names: pd.Index
    target: str | None  # the name of y
    declared_order: Labels | None = None  # the categories of an ordered y

    @classmethod
    def from_table(cls, table: InputTable, y: Any, sample_weight: Any, groups: Any, kinds: Mapping[str, Kind]) -> Batch:
        """Validate and parse the arguments of `fit`, dropping rows of weight 0."""
        frame, word_counts = table.frame, table.word_counts
        classes, labels = read_labels(y, frame.index)
        weights, group_hashes = read_weights(sample_weight, frame.index), read_groups(groups, frame.index)
        if not weights.all():
            has_weight = weights > 0
            frame, weights = frame[has_weight], weights[has_weight]
            used_indices, labels = np.unique(labels[has_weight], return_inverse=True)
            classes = classes[used_indices]
            group_hashes = None if group_hashes is None else group_hashes[has_weight]
            word_counts = None if word_counts is None else word_counts[has_weight]
        rows = RowSample(parse_table(frame, kinds), labels, weights, np.zeros(len(labels)), group_hashes, word_counts)
        return cls(classes, rows, frame.index, get_target_name(y), read_declared_order(y))

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Batch]) -> Batch:
        """Concatenate `batches`, over the union of their classes."""
        if len(batches) == 1:
            return batches[0]
        halves = (
            cls.concatenate_batches(batches[: len(batches) // 2]),
            cls.concatenate_batches(batches[len(batches) // 2 :]),
        )
        classes = join_classes(*(half.classes for half in halves))
        first, second = (half.with_classes(classes) for half in halves)
        order = merge_declared_orders(first.declared_order, second.declared_order)
        return cls(classes, first.rows + second.rows, first.row_names.append(second.row_names), first.target, order)

    def with_classes(self, classes: Labels) -> Batch:
        """Return the batch reindexed to `classes`, a sorted superset of its classes."""
        return replace(self, classes=classes, rows=self.rows.remap_classes(find_indices(self.classes, classes)))

    def assign_sampling_keys(self, batch_number: int, previous_summary: DatasetSummary | None = None) -> Batch:
        """Return the batch with the random keys that determine which of its rows enter the row sample."""
        previous_hashes = (
            previous_summary.sample.compute_hashes(previous_summary.classes)
            if previous_summary
            else np.zeros(0, np.uint64)
        )
        keys = (
            compute_sampling_keys(self.rows.compute_hashes(self.classes), previous_hashes, batch_number)
            / self.rows.weights
        )
        return replace(self, rows=replace(self.rows, keys=keys))


@dataclass(frozen=True)
class DatasetSummary:
    """Class totals, column ranges and level counts of all the training rows, with a bounded sample of them."""

    classes: Labels
    class_weight: Floats  # (class,): total sample weight
    rows_seen: int
    minima: Floats  # (column,); inf if every value is missing
    maxima: Floats  # (column,); -inf if every value is missing
    is_integer: Bools  # (column,): every observed value is an integer
    level_counts: dict[str, LevelCounts | None]  # for each text column; None if it has more than MAX_LEVELS levels
    sample: RowSample
    target: str | None = None  # the name of y
    declared_order: Labels | None = None  # the categories of an ordered y
    extended_sample: RowSample | None = None  # see `RowSample.limit_extended_size`
    row_labels: Labels | None = None  # the input index, as integers or text, while the sample has every row
    row_label_name: str | None = None

    @classmethod
    def from_batch(cls, batch: Batch, keep_rows: bool = False) -> DatasetSummary:
        """Summarise `batch`. With `keep_rows`, the sample contains all of its rows."""
        rows, table, class_count = batch.rows, batch.rows.table, len(batch.classes)
        return cls(
            classes=batch.classes,
            class_weight=np.bincount(rows.labels, rows.weights, class_count).astype(float),
            rows_seen=len(rows),
            minima=np.fmin.reduce(table.values, axis=0, initial=np.inf),
            maxima=np.fmax.reduce(table.values, axis=0, initial=-np.inf),
            is_integer=_find_integer_columns(table.values),
            level_counts={
                name: _count_levels(table, name, rows.labels, rows.weights, class_count) for name in table.levels
            },
            sample=rows if keep_rows else rows.limit_size(),
            extended_sample=rows.limit_extended_size(),
            target=batch.target,
            declared_order=batch.declared_order,
            row_labels=_convert_row_labels(batch.row_names) if len(rows) <= SAMPLE_ROWS else None,
            row_label_name=None if batch.row_names.name is None else str(batch.row_names.name),
        )

    @property
    def row_index(self) -> pd.Index:
        """The input index of the rows, or their positions if that is unknown or not unique."""
        index = pd.Index([] if self.row_labels is None else self.row_labels, name=self.row_label_name)
        return index if len(index) == self.rows_seen and index.is_unique else pd.RangeIndex(self.rows_seen)

    @property
    def class_order(self) -> Labels | None:
        """The classes in ascending order, if the target is ordered."""
        return sort_classes(self.classes, self.declared_order)

    @property
    def names(self) -> tuple[str, ...]:
        return self.sample.table.names

    @cached_property
    def column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @property
    def has_every_row(self) -> bool:
        """Whether the sample contains every training row."""
        return len(self.sample) == self.rows_seen

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column that is categorical or has at least one observed number."""
        nonempty_names = (name for name, minimum in zip(self.names, self.minima, strict=True) if np.isfinite(minimum))
        kinds: dict[str, Kind] = dict.fromkeys(nonempty_names, "number")
        return kinds | self.sample.table.non_numeric_kinds

    def compute_ranges(self, column_names: Sequence[str]) -> Floats:
        """Return the maximum minus the minimum of each column in `column_names`."""
        return (self.maxima - self.minima)[find_indices(column_names, self.names)]

    def get_level_counts(self, column_name: str) -> LevelCounts:
        """Return the level counts of a text column, or raise an InputError if it has too many levels."""
        if (level_counts := self.level_counts[column_name]) is None:
            raise build_level_limit_error(column_name)
        return level_counts

    def with_classes(self, classes: Labels) -> DatasetSummary:
        """Return the summary reindexed to `classes`, a sorted superset of its classes."""
        class_indices, class_count = find_indices(self.classes, classes), len(classes)
        return replace(
            self,
            classes=classes,
            class_weight=expand_class_axis(self.class_weight, class_indices, class_count),
            level_counts={
                name: counts and counts.remap_classes(class_indices, class_count)
                for name, counts in self.level_counts.items()
            },
            sample=self.sample.remap_classes(class_indices),
            extended_sample=self.extended_sample and self.extended_sample.remap_classes(class_indices),
        )

    def reweight_sample(self, sample: RowSample, weights: Floats, copy_ids: Ints) -> DatasetSummary:
        """Return the summary with `sample` under new `weights`, and with the first row of each of `copy_ids` only."""
        class_count, first_indices = len(self.classes), np.unique(copy_ids, return_index=True)[1]
        old_totals, new_totals = (np.bincount(sample.labels, array, class_count) for array in (sample.weights, weights))
        total_weights = np.bincount(copy_ids, weights)[copy_ids]
        reweighted = replace(sample, weights=total_weights, keys=sample.keys * sample.weights / total_weights)
        return replace(
            self,
            sample=reweighted if len(first_indices) == len(sample) else reweighted.select_rows(np.sort(first_indices)),
            class_weight=new_totals * divide_or_zero(self.class_weight, old_totals),
            rows_seen=self.rows_seen - len(sample) + len(first_indices),
        )

    def __add__(self, other: DatasetSummary) -> DatasetSummary:
        _check_same_kinds(self, other)
        classes = join_classes(self.classes, other.classes)
        first, second = self.with_classes(classes), other.with_classes(classes)
        level_counts = first.level_counts | second.level_counts
        for name in first.level_counts.keys() & second.level_counts.keys():
            first_counts, second_counts = first.level_counts[name], second.level_counts[name]
            merged_counts = first_counts + second_counts if first_counts and second_counts else None
            level_counts[name] = merged_counts if merged_counts and len(merged_counts.levels) <= MAX_LEVELS else None
        return DatasetSummary(
            classes=classes,
            class_weight=first.class_weight + second.class_weight,
            rows_seen=first.rows_seen + second.rows_seen,
            minima=np.fmin(first.minima, second.minima),
            maxima=np.fmax(first.maxima, second.maxima),
            is_integer=first.is_integer & second.is_integer,
            level_counts=level_counts,
            sample=(first.sample + second.sample).limit_size(),
            extended_sample=_merge_extended_samples(first, second),
            target=first.target or second.target,
            declared_order=merge_declared_orders(first.declared_order, second.declared_order),
            row_labels=_join_row_labels(first.row_labels, second.row_labels),
            row_label_name=first.row_label_name,
        )


def _merge_extended_samples(*summaries: DatasetSummary) -> RowSample | None:
    first, second = (summary.sample if summary.has_every_row else summary.extended_sample for summary in summaries)
    if first is None or second is None:
        return None
    return (replace(first, word_counts=None) + replace(second, word_counts=None)).limit_extended_size()


def join_classes(first: Labels, second: Labels) -> Labels:
    """Return the sorted union of two arrays of class labels."""
    classes = pd.Index([*first.tolist(), *second.tolist()]).unique()
    if classes.inferred_type.startswith("mixed"):
        raise InputError(f"The labels mix types: {format_list(classes)}. Labels must be all strings or all integers.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The target has over {MAX_CLASSES:,} classes. Choose a column with fewer, or bin it.")
    return classes.sort_values().to_numpy()


def build_level_limit_error(column_name: str) -> InputError:
    """Return the error for a discrete column with more than MAX_LEVELS distinct values."""
    return InputError(
        f"Column {format_value(column_name)} has over {MAX_LEVELS:,} distinct values, too many for a discrete family. "
        "Merge values, drop the column, or set a continuous family."
    )


def _convert_row_labels(index: pd.Index) -> Labels:
    return index.to_numpy(int) if index.dtype.kind == "i" else np.array(list(map(str, index)), dtype=object)


def _join_row_labels(first: Labels | None, second: Labels | None) -> Labels | None:
    if first is None or second is None or len(first) + len(second) > SAMPLE_ROWS:
        return None
    return np.concatenate([first, second])


def _check_same_kinds(first: DatasetSummary, second: DatasetSummary) -> None:
    """Raise an InputError if a column was parsed as different kinds, such as numbers and text, in two summaries."""
    second_kinds = second.kinds
    for name, kind in first.kinds.items():
        other_kind = second_kinds.get(name, kind)
        if other_kind != kind and {kind, other_kind} != {"level", "boolean"}:
            raise InputError(
                f"Column {format_value(name)} contains {_describe_values(first, name)} in some batches and "
                f"{_describe_values(second, name)} in others. Correct it, or set its family."
            )


def _describe_values(summary: DatasetSummary, column_name: str) -> str:
    table = summary.sample.table
    if column_name in table.levels:
        return f"text (such as {format_list(table.levels[column_name], 2)})"
    return "times of day" if column_name in table.circular_kinds else "numbers"


def _find_integer_columns(values: Floats) -> Bools:
    """Return a (column,) mask of the all-integer columns. A column is skipped after its first chunk with a fraction."""
    is_integer = np.ones(values.shape[1], dtype=bool)
    chunk_size = CHUNK_ELEMENTS // max(values.shape[1], 1) + 1
    for start in range(0, len(values), chunk_size):
        candidates = values[start : start + chunk_size, is_integer]
        is_integer[is_integer] = ~(candidates > np.floor(candidates)).any(axis=0)
    return is_integer


def _count_levels(
    table: ParsedTable, column_name: str, labels: Ints, weights: Floats, class_count: int
) -> LevelCounts | None:
    levels = np.array(table.levels[column_name], dtype=object)
    codes = table.values[:, table.names.index(column_name)]
    return LevelCounts.from_values(codes, levels, labels, weights, class_count) if len(levels) <= MAX_LEVELS else None
