"""Apply `weighting` to the training state."""

from dataclasses import dataclass, replace

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.sample import RowSample
from bayesnb.fitting.statistics import SufficientStatistics
from bayesnb.fitting.training import TrainingData
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.utils.exceptions import Finding
from bayesnb.weighting.duplicate_documents import DocumentSketches
from bayesnb.weighting.effective_weights import EffectiveWeights, compute_effective_weights
from bayesnb.weighting.findings import check_independence, check_weights
from bayesnb.weighting.groups import GroupHypothesis, infer_groups
from bayesnb.weighting.observations import count_observations


@dataclass(frozen=True)
class Weighting:
    """The effective weights of a row sample, and the findings from inferring them."""

    effective: EffectiveWeights
    findings: tuple[Finding, ...]

    @classmethod
    def from_sample(cls, training: TrainingData, sample: RowSample, rows: Rows, weight_type: str) -> Weighting:
        """Weight `sample`, whose encoding is `rows`."""
        summary, schema = training.summary, training.inferred_schema.schema
        group_names = sample.get_group_names(training.inferred_schema.group_column)
        corpus = None
        if len(sample) < summary.rows_seen:
            all_statistics = training.statistics.by_source.values()
            corpus = next((entry for entry in all_statistics if isinstance(entry, DocumentSketches)), None)
        raw_rows = sample.to_rows(schema.names)
        observations = count_observations(raw_rows, weight_type, group_names is not None, corpus)
        findings = list(check_weights(raw_rows, observations, weight_type))

        values = schema.transform_values(rows.uncensored_values)
        is_categorical = np.array([column.kind == "level" for column in schema.encoded_columns], dtype=bool)
        if group_names is None:
            groups = None if observations.is_interpolated.any() else infer_groups(values, is_categorical, rows.labels)
            findings += check_independence(raw_rows, values, observations, groups)
        else:
            groups = GroupHypothesis.from_names(group_names)

        table_weights = sample.compute_inverse_probability_weights(summary.class_weight)
        table_weights *= summary.class_weight.sum() / table_weights.sum()
        effective = compute_effective_weights(
            rows, table_weights, len(summary.classes), observations, groups, (values, is_categorical)
        )
        return cls(effective, tuple(findings))

    def compute_statistics(self, training: TrainingData) -> SufficientStatistics:
        """Return the sufficient statistics under the effective weights."""
        effective, schema = self.effective, training.inferred_schema.schema
        if not effective.sample_weights.any():
            return training.statistics.scale_classes(effective.table_factors)
        sample_statistics = SufficientStatistics.from_rows(
            schema,
            replace(effective.rows, weights=effective.sample_weights),
            len(effective.table_factors),
            0 * training.statistics.outlier_counts,
            with_dependence=bool(effective.table_factors.any()),
        )
        if not effective.table_factors.any():
            return sample_statistics
        return training.statistics.scale_classes(effective.table_factors) + sample_statistics

    def build_observed_rows(self, training: TrainingData, sample: RowSample) -> Rows:
        """Return the weighted rows for the full sampler, which observes the rows outside `sample` too."""
        effective, table = self.effective, training.summary.sample
        if len(sample) == len(table):
            return effective.rows
        table = replace(table, weights=table.weights * effective.table_factors[table.labels])
        table += replace(sample, weights=effective.sample_weights).select_rows(effective.sample_weights > 0)
        return encode_sample(training.inferred_schema.schema, table).rows
