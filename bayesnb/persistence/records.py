"""The records of the current format: each one's tag and fields in a file, and the class that holds it in memory.

Tags and field names are the format, and docs/file-format.md describes them. They never change. When a class is renamed,
change it here. When one of its fields is, map the file's name to the new one, as `believed="prior"` would.
Only these classes are ever built from a file, so a file runs no code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesnb.data.parsing import ParsedTable
from bayesnb.data.rows import Rows
from bayesnb.data.sample import RowSample
from bayesnb.data.statistics import LevelCounts, Moments, ScatterStatistics
from bayesnb.data.summary import DatasetSummary
from bayesnb.diagnostics.result import Diagnostics
from bayesnb.families.base import Block, Column, Family
from bayesnb.families.categorical import Categorical, CategoricalBlock
from bayesnb.families.count import Count, CountBlock
from bayesnb.families.gaussian.block import GaussianBlock
from bayesnb.families.gaussian.family import Gaussian
from bayesnb.families.input_families import Circular, MultiSelect
from bayesnb.families.lognormal import Lognormal
from bayesnb.families.ordinal import Ordinal, OrdinalBlock
from bayesnb.families.power import Power
from bayesnb.families.student_t import StudentT, StudentTBlock
from bayesnb.fitting.result import Fit, Recalibration, TrainingRows
from bayesnb.fitting.statistics import SufficientStatistics
from bayesnb.fitting.training import InferredSchema, TrainingData
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.prediction.conformal import ConformalCalibration
from bayesnb.prediction.novelty import NoveltyReference
from bayesnb.prediction.outliers import RobustPosterior
from bayesnb.preprocessing.contamination import Contamination
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.preprocessing.point_masses import PointMasses
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.belief import Belief, SavedDistribution, describe_distribution, is_distribution
from bayesnb.priors.proportions import ClassPrior
from bayesnb.sources.base import Source
from bayesnb.sources.covariance.point_masses import PointMassValues
from bayesnb.sources.covariance.ranks import RankTransform
from bayesnb.sources.covariance.scatter import Scatter
from bayesnb.sources.covariance.source import ClassCovarianceSource, CovarianceSource
from bayesnb.sources.multinomial.anomaly import TextAnomalyModel
from bayesnb.sources.multinomial.length_effect import LengthEffect
from bayesnb.sources.multinomial.source import MultinomialSource
from bayesnb.sources.multinomial.statistics import WordStatistics
from bayesnb.sources.multinomial.words import MultinomialPosterior
from bayesnb.sources.naive.density_ratios import PolyaTrees
from bayesnb.sources.naive.source import NaiveSource
from bayesnb.sources.naive.statistics import ColumnStatistics
from bayesnb.sources.partitions.features import SplitFeatures
from bayesnb.sources.partitions.forest import Forest
from bayesnb.sources.partitions.source import PartitionSource
from bayesnb.sources.protocols import Interactions
from bayesnb.sources.variates import Variates
from bayesnb.stacking.leave_one_out import LooEvidence, StackingWeights
from bayesnb.utils.exceptions import Finding, InputError
from bayesnb.weighting.intraclass_correlation import IntraclassCorrelation


@dataclass(frozen=True)
class Record:
    kind: type
    attributes: dict[str, str]  # by the field's name in a file, its name in the class


def _define_record(kind: type, same: str = "", **renamed: str) -> Record:
    """`same` lists the fields that have one name in the file and in the class."""
    return Record(kind, {name: name for name in same.split()} | renamed)


RECORDS: dict[str, Record] = {
    # The fit
    "fit": _define_record(
        Fit,
        "target classes class_weight class_prior rows_seen fingerprint seed posterior calibration novelty "
        "diagnostics sample_stats training_rows class_order versions recalibration",
        class_worth="effective_class_counts",
        subject_column="group_column",
        likeness="intraclass_correlation",
        evidence_likeness="evidence_correlation",
    ),
    "recalibration": _define_record(Recalibration, "row_count intercepts slope"),
    "class_prior": _define_record(ClassPrior, "strength", shares="proportions"),
    "posterior": _define_record(
        RobustPosterior, "schema chains log_proportion sources tolerance contamination", weights="learned_weights"
    ),
    "contamination": _define_record(Contamination, "counts rows_per_outlier"),
    "weights": _define_record(
        StackingWeights, "draws prior", cells="knots", effective_size="effective_sample_size", softness="margin_scale"
    ),
    "calibration": _define_record(ConformalCalibration, "log_probabilities labels weights", shares="class_proportions"),
    "novelty": _define_record(
        NoveltyReference,
        "source_models",
        shares="class_proportions",
        typical="typical_log_densities",
        surprises="anomaly_scores",
        tails="tail_probabilities",
        unseen_chance="unseen_probabilities",
    ),
    "text_surprise": _define_record(
        TextAnomalyModel, typical="median_log_density", between="between_variance", within="within_variance"
    ),
    "likeness": _define_record(IntraclassCorrelation, chances="grid_probabilities"),
    "diagnostics": _define_record(Diagnostics, "max_rhat min_ess divergences weight_ess findings"),
    "finding": _define_record(Finding, "kind level message columns"),
    # The columns
    "schema": _define_record(
        Schema,
        "columns vocabulary detection_limits sentinels",
        given="input_columns",
        named="has_column_names",
        states="point_masses",
        fences="outlier_bounds",
    ),
    "column": _define_record(
        Column,
        "name family beliefs levels input_family offset min_shifted_value",
        picked="is_auto_selected",
        points="level_values",
        cuts="level_boundaries",
    ),
    "states": _define_record(PointMasses, "values", has_gap="has_missing_level", column="column_index"),
    "fences": _define_record(OutlierBounds, "low high"),
    "belief": _define_record(Belief, "mean sd shares strength"),
    "distribution": _define_record(SavedDistribution, "description"),
    "gaussian": _define_record(Gaussian),
    "lognormal": _define_record(Lognormal),
    "power": _define_record(Power, "origin scale power"),
    "student_t": _define_record(StudentT),
    "count": _define_record(Count),
    "categorical": _define_record(Categorical),
    "ordinal": _define_record(Ordinal),
    "circular": _define_record(Circular, "name start is_folded"),
    "multi_select": _define_record(MultiSelect, "separators"),
    # The sources of evidence
    "naive_source": _define_record(
        NaiveSource, "class_count variates", shapes="polya_trees", blocks="block_posteriors"
    ),
    "variates": _define_record(Variates, "seed draw_count"),
    "sampled_block": _define_record(BlockPosterior, "block draws", predictive_draws="predictive_draw_count"),
    "gaussian_block": _define_record(
        GaussianBlock,
        "columns mean origin scale",
        stretch="prior_scale",
        count="observed_count",
        squares="sum_of_squares",
        rounding="rounding_variance",
        unit="local_scale",
        believed="belief_parameters",
        censored="censored_fractions",
        parts="column_indices",
    ),
    "student_t_block": _define_record(
        StudentTBlock,
        "columns mean origin scale",
        stretch="prior_scale",
        count="observed_count",
        squares="sum_of_squares",
        rounding="rounding_variance",
        unit="local_scale",
        believed="belief_parameters",
        censored="censored_fractions",
        parts="column_indices",
    ),
    "count_block": _define_record(
        CountBlock,
        "columns total",
        stretch="prior_scale",
        count="observed_count",
        squares="sum_of_squares",
        scale="overall_mean",
        distinct="value_counts",
        believed="belief_parameters",
        parts="column_indices",
    ),
    "categorical_block": _define_record(
        CategoricalBlock,
        "columns",
        stretch="prior_scale",
        count="observed_count",
        tally="level_counts",
        base="base_proportions",
        believed="belief_parameters",
        parts="column_indices",
    ),
    "ordinal_block": _define_record(
        OrdinalBlock,
        "columns",
        stretch="prior_scale",
        count="observed_count",
        tally="level_counts",
        base="base_proportions",
        believed="belief_parameters",
        parts="column_indices",
    ),
    "shapes": _define_record(
        PolyaTrees,
        "families origin counts masses",
        places="column_indices",
        spread="scale",
        concentration="concentration_probabilities",
        shared="shared_log_ratios",
    ),
    "covariance_source": _define_record(
        CovarianceSource,
        "name blocks prior_mean prior_count moments class_weight scatters variates log_strength",
        filled_states="point_mass_values",
        spread="feature_scale",
        ranks="rank_transform",
        row_worth="effective_weight_factor",
    ),
    "point_mass_values": _define_record(PointMassValues, "column_indices indicator_indices codes values sides"),
    "ranks": _define_record(RankTransform, "is_ranked knots"),
    "scatter": _define_record(
        Scatter, "strength diagonal factor", freedom="degrees_of_freedom", strength_chances="strength_probabilities"
    ),
    "moments": _define_record(Moments, "count mean", squares="sum_of_squares"),
    "partition_source": _define_record(
        PartitionSource, "features forest stop_counts growth_floors count_floors fold_checksum interactions variates"
    ),
    "interactions": _define_record(Interactions, "column_pairs gains p_values"),
    "split_features": _define_record(SplitFeatures, "columns levels parent_indices point_masses"),
    "forest": _define_record(Forest, "roots features thresholds right_offsets left_fractions"),
    "words_source": _define_record(
        MultinomialSource, "variates", words="word_posterior", likeness="concentration_draws"
    ),
    "words": _define_record(
        MultinomialPosterior,
        "length_effect",
        tally="class_counts",
        top_band="max_log_norm_bin",
        likeness="concentration",
    ),
    "length_effect": _define_record(LengthEffect, "log_weight pivot decay decay_sd"),
    # The training rows
    "training_rows": _define_record(TrainingRows, "training weight_type", left_out="loo_evidence"),
    "training": _define_record(
        TrainingData, survey="summary", settled="inferred_schema", counts="statistics", batches="batch_count"
    ),
    "survey": _define_record(
        DatasetSummary,
        "classes class_weight rows_seen sample extended_sample target declared_order row_labels row_label_name",
        lowest="minima",
        highest="maxima",
        whole="is_integer",
        tallies="level_counts",
    ),
    "sample": _define_record(RowSample, "labels weights keys group_hashes", cells="table", words="word_counts"),
    "cells": _define_record(ParsedTable, "names values levels orders circular_kinds", sides="censoring_directions"),
    "tally": _define_record(LevelCounts, "levels count"),
    "settled": _define_record(InferredSchema, "schema findings", subject_column="group_column"),
    "counts": _define_record(SufficientStatistics, "by_source", wild="outlier_counts"),
    "column_statistics": _define_record(
        ColumnStatistics, "moments outlier_counts", tallies="level_counts", censored="censoring_limits"
    ),
    "word_counts": _define_record(WordStatistics, "sketches weights", banded="binned_counts"),
    "products": _define_record(ScatterStatistics, "count mean scatter"),
    "left_out": _define_record(
        LooEvidence,
        "rows evidence log_offsets",
        representative="inverse_probability_weights",
        shares="class_proportions",
        cells="observed_counts",
    ),
    "rows": _define_record(
        Rows,
        "values labels weights loo_fractions outliers",
        sides="censoring_directions",
        words="word_counts",
        groups="group_ids",
    ),
}
RECORDS["class_covariance_source"] = Record(ClassCovarianceSource, RECORDS["covariance_source"].attributes)
_TAGS = {record.kind: tag for tag, record in RECORDS.items()}

# Fields that list training values and that only sampling reads, with what a file without rows holds in their place.
WITHOUT_ROWS: dict[str, dict[str, Any]] = {"count_block": {"distinct": np.zeros((3, 0))}}


def split_record(value: Any, include_rows: bool) -> tuple[str, dict[str, Any]]:
    """Return a value's tag, and its fields under their names in a file."""
    if type(value) not in _TAGS and is_distribution(value):
        value = SavedDistribution(describe_distribution(value))
    if type(value) not in _TAGS:
        raise _build_unsavable_error(value)
    tag = _TAGS[type(value)]
    fields = {name: getattr(value, attribute) for name, attribute in RECORDS[tag].attributes.items()}
    return tag, fields if include_rows else fields | WITHOUT_ROWS.get(tag, {})


def build_record(tag: str, fields: Mapping[str, Any]) -> Any:
    """Invert `split_record`. A field that an older format lacks takes its class's default, if it has one."""
    if tag not in RECORDS:
        raise ValueError(f"there is no record {tag!r}")
    record = RECORDS[tag]
    if unknown := sorted(fields.keys() - record.attributes.keys()):
        raise ValueError(f"the record {tag!r} has no field {unknown[0]!r}")
    return record.kind(**{record.attributes[name]: value for name, value in fields.items()})


def _build_unsavable_error(value: Any) -> InputError:
    if isinstance(value, Family | Block | Source):
        return InputError(
            f"{value.name!r} ({type(value).__name__}) is defined outside bayesnb, so this model can't be "
            "saved: a file holds no code. Use one of bayesnb's own families and sources, or keep the model with pickle."
        )
    return InputError(
        f"A {type(value).__name__} can't be saved. `notes_` and the estimator's parameters may hold only text, "
        "numbers, None, and lists, tuples, dicts and arrays of those."
    )
