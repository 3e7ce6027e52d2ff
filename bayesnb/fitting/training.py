"""The steps that every fitting method shares: summarise the rows, infer a schema, and compute sufficient statistics."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesnb.data.hashing import find_unique_rows
from bayesnb.data.numbers import Kind
from bayesnb.data.parsing import find_indices
from bayesnb.data.sample import RowSample
from bayesnb.data.summary import Batch, DatasetSummary, join_classes
from bayesnb.data.validation import check_index_alignment, convert_to_frame
from bayesnb.families import DEFAULT_SPARSE_FAMILY
from bayesnb.fitting.settings import Settings
from bayesnb.fitting.statistics import SufficientStatistics, compute_statistics
from bayesnb.preprocessing import recoding
from bayesnb.preprocessing.encoding import build_input_table
from bayesnb.preprocessing.identifiers import find_group_column
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.preprocessing.request import FamilyRequest, read_beliefs
from bayesnb.preprocessing.schema import Schema
from bayesnb.preprocessing.schema_inference import infer_schema
from bayesnb.preprocessing.screening import EXCLUDED_KINDS, screen_columns
from bayesnb.reading.dialect import check_subheader_rows
from bayesnb.utils.exceptions import Finding, InputError, format_list, format_value
from bayesnb.weighting.observations import count_observations

MIN_BATCH_VALUES = 2**21  # smaller batches are merged, because the schema is inferred again after each batch


class TrainingInput(NamedTuple):
    """One batch of training data, as the user passed it."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None


@dataclass(frozen=True)
class InputLayout:
    """The columns of the input table."""

    input_columns: tuple[str, ...]
    has_column_names: bool
    vocabulary: tuple[str, ...]  # the columns of the multinomial

    @classmethod
    def from_table(cls, X: Any, families: Any) -> InputLayout:
        if sparse.issparse(X):
            if families not in (None, "auto", DEFAULT_SPARSE_FAMILY.name):
                raise InputError(
                    f"A sparse matrix requires the {DEFAULT_SPARSE_FAMILY.name} family. To use other "
                    "`families`, pass X.toarray()."
                )
            names = tuple(f"x{index}" for index in range(X.shape[-1]))
            return cls(names, False, names)
        frame, has_column_names = convert_to_frame(X)
        check_subheader_rows(frame)
        names = tuple(frame.columns)
        return cls(names, has_column_names, FamilyRequest.from_setting(families, names).get_vocabulary(names))

    def parse_families(self, families: Any) -> FamilyRequest:
        return (
            FamilyRequest({})
            if len(self.vocabulary) == len(self.input_columns)
            else FamilyRequest.from_setting(families, self.input_columns)
        )

    def parse_batch(self, batch: TrainingInput, families: Any, kinds: dict[str, Kind]) -> Batch:
        """Parse a batch. A column's entry in `families` overrides its entry in `kinds`."""
        check_index_alignment(batch.X, y=batch.y, sample_weight=batch.sample_weight, groups=batch.groups)
        word_columns = set(self.vocabulary)
        table = build_input_table(
            batch.X,
            self.input_columns,
            self.has_column_names,
            [name for name in self.input_columns if name not in word_columns],
            self.vocabulary,
        )
        return Batch.from_table(
            table, batch.y, batch.sample_weight, batch.groups, kinds | self.parse_families(families).kinds
        )


@dataclass(frozen=True)
class InferredSchema:
    """A schema, and the findings from inferring it."""

    schema: Schema
    findings: tuple[Finding, ...]  # from screening the columns
    group_column: str | None  # a column of subject identifiers, which is used as the groups

    @classmethod
    def from_summary(cls, summary: DatasetSummary, layout: InputLayout, settings: Settings) -> InferredSchema:
        request = layout.parse_families(settings.families)
        beliefs = read_beliefs(settings.priors, layout.input_columns, summary.classes)
        input_families = recoding.infer_input_families(summary, request, beliefs)
        declared_columns, sample = {*request.named, *input_families}, summary.sample.limit_size()
        group_column = find_group_column(sample, declared_columns)
        findings = screen_columns(summary, {*declared_columns, group_column}, settings.has_informative_missingness)
        excluded = {name for finding in findings if finding.kind in EXCLUDED_KINDS for name in finding.columns}
        names = [name for name in summary.names if name not in excluded and name != group_column]
        if group_column:
            findings.append(_describe_group_column(group_column, has_declared_groups=sample.group_hashes is not None))
        if names:  # the families and bounds must not depend on the weights' scale, nor on copies of rows
            rows, has_groups = sample.to_rows(names), sample.get_group_names(group_column) is not None
            observations = count_observations(rows, settings.weight_type, has_groups)
            weights = observations.compute_likelihood_weights(sample.labels, sample.weights)
            copy_ids = find_unique_rows(np.column_stack([observations.copy_ids, rows.values]))[1]
            summary = summary.reweight_sample(sample, weights, copy_ids)
        recoded_summary = recoding.recode_summary(summary, input_families)
        beliefs = recoding.recode_beliefs(beliefs, input_families)
        schema = infer_schema(recoded_summary, names, request, beliefs, settings.has_informative_missingness)
        schema = recoding.attach_input_families(schema, input_families)
        findings += recoding.report_input_families(schema)
        schema = replace(
            schema,
            input_columns=layout.input_columns,
            has_column_names=layout.has_column_names,
            vocabulary=layout.vocabulary,
        )
        if settings.families is None and not settings.calibrate:  # standard naive Bayes has no outlier detection
            unbounded = OutlierBounds.create_unbounded(len(summary.classes), len(names))
            schema = replace(schema, outlier_bounds=unbounded, sentinels={})
        if unused := sorted(beliefs.keys() - set(names)):
            message = f"The priors for {format_list(unused)} have no effect: those columns are excluded or multinomial."
            findings.append(Finding("unused_belief", "warning", message, tuple(unused)))
        return cls(schema, tuple(findings), group_column)


def _describe_group_column(column_name: str, has_declared_groups: bool) -> Finding:
    action = "excluded" if has_declared_groups else "used as `groups` and not as a feature"
    message = (
        f"Column {format_value(column_name)} identifies subjects, so it was {action}. "
        "To keep it as a feature, set its family in `families`."
    )
    return Finding("subject_column", "warning", message, (column_name,))


@dataclass(frozen=True)
class TrainingData:
    """Everything that is retained from the training rows."""

    summary: DatasetSummary
    inferred_schema: InferredSchema
    statistics: SufficientStatistics
    batch_count: int = 1

    @property
    def layout(self) -> InputLayout:
        schema = self.inferred_schema.schema
        return InputLayout(schema.input_columns, schema.has_column_names, schema.vocabulary)


def read_training_table(batch: TrainingInput, settings: Settings, keep_rows: bool = False) -> TrainingData:
    """Build the training state from an in-memory table."""
    layout = InputLayout.from_table(batch.X, settings.families)
    return _merge_batch(
        None,
        layout.parse_batch(batch, settings.families, {}),
        layout,
        settings,
        keep_rows or settings.needs_full_sampler,
    )


def append_batch(previous: TrainingData | None, batch: TrainingInput, classes: Any, settings: Settings) -> TrainingData:
    """Return the training state with `batch` added. `classes` may declare classes that have no rows yet."""
    settings.check_can_stream()
    layout = previous.layout if previous else InputLayout.from_table(batch.X, settings.families)
    parsed_batch = layout.parse_batch(batch, settings.families, previous.summary.kinds if previous else {})
    if classes is not None:
        parsed_batch = _add_declared_classes(parsed_batch, previous, classes)
    return _merge_batch(previous, parsed_batch, layout, settings)


def read_training_batches(batches: Callable[[], Iterable[tuple[Any, ...]]], settings: Settings) -> TrainingData:
    """Build the training state from `batches()`, which yields (X, y), optionally followed by sample_weight, groups."""
    settings.check_can_stream()
    training = None
    for layout, batch in _coalesce_batches(batches(), settings.families):
        training = _merge_batch(training, batch, layout, settings)
    if training is None:
        raise InputError("batches() yielded no rows. At least one row is required.")
    return replace(training, batch_count=1)


def _coalesce_batches(batches: Iterable[tuple[Any, ...]], families: Any) -> Iterator[tuple[InputLayout, Batch]]:
    layout, pending = None, []
    kinds: dict[str, Kind] = {}
    for raw_batch in starmap(TrainingInput, batches):
        layout = layout or InputLayout.from_table(raw_batch.X, families)
        pending.append(layout.parse_batch(raw_batch, families, kinds))
        kinds |= pending[-1].rows.table.kinds
        if sum(batch.rows.size for batch in pending) >= MIN_BATCH_VALUES:
            yield layout, Batch.concatenate_batches(pending)
            pending = []
    if layout and pending:
        yield layout, Batch.concatenate_batches(pending)


def _merge_batch(
    previous: TrainingData | None, batch: Batch, layout: InputLayout, settings: Settings, keep_rows: bool = False
) -> TrainingData:
    batch_index = previous.batch_count if previous else 0
    batch = batch.assign_sampling_keys(batch_index, previous.summary if previous else None)
    summary = DatasetSummary.from_batch(batch, keep_rows)
    if previous:
        summary = previous.summary + summary
    elif not len(summary.classes):
        raise InputError("Every row has a sample_weight of zero. At least one weight must be positive.")
    inferred = InferredSchema.from_summary(summary, layout, settings)
    statistics = compute_batch_statistics(batch, inferred.schema, summary, settings)
    if previous:
        statistics = _convert_previous_statistics(previous, inferred.schema, summary, settings) + statistics
    return TrainingData(summary, inferred, statistics, batch_index + 1)


def compute_batch_statistics(
    batch: Batch, schema: Schema, summary: DatasetSummary, settings: Settings
) -> SufficientStatistics:
    """Compute the sufficient statistics of `batch`, with the classes ordered as in `summary`."""
    rows = batch.rows.remap_classes(find_indices(batch.classes, summary.classes))
    return compute_statistics(
        schema, rows, len(summary.classes), batch.row_names, _needs_dependence_statistics(summary, settings)
    )


def _needs_dependence_statistics(summary: DatasetSummary, settings: Settings) -> bool:
    return settings.learns_dependence and not summary.has_every_row


def _convert_previous_statistics(
    previous: TrainingData, schema: Schema, summary: DatasetSummary, settings: Settings
) -> SufficientStatistics:
    """Return the sufficient statistics of the previous batches under `schema`, which was inferred from all batches."""
    class_indices, class_count = find_indices(previous.summary.classes, summary.classes), len(summary.classes)
    sample: RowSample = previous.summary.sample
    if previous.summary.has_every_row:
        return compute_statistics(
            schema,
            sample.remap_classes(class_indices),
            class_count,
            None,
            _needs_dependence_statistics(summary, settings),
        )
    weights = sample.compute_inverse_probability_weights(previous.summary.class_weight)
    weighted_sample = replace(sample, weights=weights * previous.summary.class_weight.sum() / weights.sum())
    converted = previous.statistics.convert_schema(previous.inferred_schema.schema, schema, weighted_sample)
    return converted.remap_classes(class_indices, class_count)


def _add_declared_classes(batch: Batch, previous: TrainingData | None, classes: Any) -> Batch:
    declared = np.asarray(classes, dtype=object)
    observed = join_classes(previous.summary.classes, batch.classes) if previous else batch.classes
    if undeclared := [label for label in observed.tolist() if label not in declared.tolist()]:
        raise InputError(f"`classes` does not include {format_list(undeclared)}. Pass all the classes in every call.")
    return batch.with_classes(join_classes(observed, declared))
