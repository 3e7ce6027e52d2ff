"""The weights with which the training rows enter the likelihood, the stacking weights and the class proportions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero
from bayesnb.weighting.duplicate_documents import SKETCH_WIDTH, compute_sketches
from bayesnb.weighting.groups import GroupHypothesis
from bayesnb.weighting.intraclass_correlation import (
    IntraclassCorrelation,
    compute_contrast_ratio,
    compute_design_effect,
    estimate_label_correlation,
    find_units,
    fit_intraclass_correlation,
)
from bayesnb.weighting.observations import Observations, scale_to_effective_size

type Columns = tuple[Floats, Bools]  # the (row, column) values, and a mask of the categorical columns

MIN_COPIED_FRACTION = 0.05  # of the rows; fewer exact copies are left out by their weight, without forming groups
WORD_DIMENSION = 0.1  # effective parameters per word, whose probabilities are strongly shrunk
MAX_OPTIMISM = 0.1  # nats per row, of leave-one-out, at which the rows outside the sample count half


@dataclass(frozen=True)
class EffectiveWeights:
    """The row sample as the model counts it. A source uses these weights without knowing what determined them."""

    rows: Rows  # with the likelihood weights, and the groups and fractions that leave-one-out removes
    inverse_probability_weights: Floats  # (row,): represent the table, and sum to the sample's effective size
    effective_class_counts: Floats  # (class,): the effective sample sizes behind the class proportions
    observation_count: float  # independent observations in the sample, regardless of their weights
    # The likelihood's statistics are those of the table times `table_factors`, plus those of the sample under
    # `sample_weights`. They have the shapes (class,) and (row,).
    table_factors: Floats
    sample_weights: Floats
    intraclass_correlation: IntraclassCorrelation | None = None  # by encoded column
    group_probability: float = 1.0
    ungrouped: EffectiveWeights | None = None  # the alternative, with the same likelihood, if `group_probability` < 1


@dataclass(frozen=True)
class DesignEffect:
    """The effect of groups on the weights. The defaults are those of independent rows."""

    row_factors: Floats | float = 1.0  # (row,): multiply the sample's likelihood weights
    table_factor: float = 1.0  # multiplies the table's statistics
    leakage: float = 0.0  # columns × correlation × unsampled rows of a group: they remain in those after leave-one-out


def compute_effective_weights(
    rows: Rows,
    table_weights: Floats,
    class_count: int,
    observations: Observations,
    groups: GroupHypothesis | None,
    columns: Columns,
) -> EffectiveWeights:
    """Compute the effective weights of the row sample `rows`, whose transformed values are `columns`.

    `table_weights` (row,) is the weight in the whole table that each sampled row represents.
    """
    labels, unit_weights, is_interpolated = rows.labels, observations.unit_weights, observations.is_interpolated
    sum_by_class = partial(np.bincount, labels, minlength=class_count)
    copy_weights = rows.weights + observations.unsampled_weights
    counts, expansion = copy_weights / unit_weights, np.maximum(table_weights / copy_weights, 1)
    retained = observations.compute_retained_fractions(labels, rows.weights)
    represented = table_weights * retained
    weights = scale_to_effective_size(represented, represented / counts, labels)
    class_sizes = sum_by_class(scale_to_effective_size(represented, unit_weights * retained, labels))

    # An interpolated row is no observation, but it does raise the proportion of its class.
    label_fractions = np.where(is_interpolated, 1, retained)
    label_weights = scale_to_effective_size(table_weights * label_fractions, unit_weights * label_fractions, 0 * labels)
    label_weights *= 1 - is_interpolated.mean()
    correlation, effect, probability = None, DesignEffect(), groups.probability if groups else 0.0
    if groups:
        correlation, effect = _estimate_design_effect(rows, columns, groups.group_ids, weights, counts, expansion)
        group_sizes = 1 + _count_mates(groups.group_ids, counts) * expansion
        label_correlation = estimate_label_correlation(labels, groups.group_ids)
        label_weights /= compute_design_effect(group_sizes, label_correlation) ** probability

    # The table's statistics can't be truncated, and leave-one-out can't remove a group's unsampled rows from them.
    # To the extent that either matters, the sample replaces them.
    truncated_fractions = divide_or_zero(sum_by_class(table_weights - represented), sum_by_class(table_weights))
    truncation_error = (truncated_fractions[labels] ** 2).sum()  # relative to the sample's own variance
    optimism = probability * effect.leakage * np.mean(1 / class_sizes[labels])
    is_subsampled = not np.allclose(table_weights, rows.weights, atol=0)
    table_fraction = is_subsampled / (1 + truncation_error + (optimism / MAX_OPTIMISM) ** 2)
    table_factors = divide_or_zero(sum_by_class(table_weights), sum_by_class(table_weights * unit_weights))
    table_factors *= table_fraction * effect.table_factor**probability
    sample_weights = (1 - table_fraction) * weights * effect.row_factors**probability
    rows = replace(rows, weights=sample_weights + table_factors[labels] * copy_weights)
    if is_subsampled:  # undo the oversampling of rare classes; the sample informs no more than its own rows do
        sample_sizes = class_sizes * min(float(weights.sum()), len(rows)) / class_sizes.sum()
        weights *= divide_or_zero(sample_sizes, sum_by_class(weights))[labels]

    ungrouped = EffectiveWeights(
        _leave_out_copies(rows, observations.copy_ids, counts),
        weights,
        sum_by_class(label_weights).astype(float),
        round(float((counts * effect.row_factors**probability) @ ~is_interpolated), 6),
        table_factors,
        sample_weights,
        correlation,
    )
    if not groups:
        return ungrouped
    return replace(
        ungrouped,
        rows=replace(rows, group_ids=groups.group_ids),
        inverse_probability_weights=weights * effect.row_factors,
        group_probability=probability,
        ungrouped=ungrouped if probability < 1 else None,
    )


def _estimate_design_effect(
    rows: Rows, columns: Columns, group_ids: Ints, weights: Floats, counts: Floats, expansion: Floats
) -> tuple[IntraclassCorrelation, DesignEffect]:
    """Return the intraclass correlation of `columns`, and the larger of their design effect and that of the words.

    The relative weights are the rows' inverse design effects. Their total is the effective sample size of the
    differences between classes, from which a shift that a group adds to all of its classes cancels.
    """
    labels, mates = rows.labels, _count_mates(find_units(rows.labels, group_ids)[0], counts)

    def compute_effect(posterior: IntraclassCorrelation, columns: Columns, dimension: float) -> DesignEffect:
        correlation = posterior.conservative_estimate
        relative = weights / compute_design_effect(1 + mates, correlation)
        ratio = compute_contrast_ratio(*columns, labels, group_ids, relative)
        excess_variance = ratio * compute_design_effect(1 + mates, correlation).mean() - 1
        correlation = min(max(float(divide_or_zero(excess_variance, mates.mean())), 0), correlation)
        class_sizes = np.minimum(
            np.bincount(labels, weights / compute_design_effect(1 + mates, correlation)),
            np.bincount(labels, scale_to_effective_size(relative, relative / counts, labels)),
        )
        return DesignEffect(
            divide_or_zero(class_sizes, np.bincount(labels, relative))[labels] * relative / weights,
            1 / (1 + correlation * np.mean(mates * expansion)),
            dimension * correlation * np.mean(mates * (expansion - 1)),
        )

    posterior = fit_intraclass_correlation(*columns, labels, group_ids)
    effects = [compute_effect(posterior, columns, len(columns[1]))] if len(columns[1]) else []
    if rows.word_counts is not None:
        sketches = compute_sketches(rows.word_counts).astype(float), np.zeros(SKETCH_WIDTH, dtype=bool)
        word_posterior = fit_intraclass_correlation(*sketches, labels, group_ids)
        effects.append(
            compute_effect(word_posterior, sketches, WORD_DIMENSION * len(np.unique(rows.word_counts.indices)))
        )
    effect = min(effects, key=lambda effect: effect.table_factor, default=DesignEffect())
    return posterior, replace(effect, leakage=sum(effect.leakage for effect in effects))


def _count_mates(group_ids: Ints, counts: Floats) -> Floats:
    """Count the (row,) other observations in each row's group."""
    return np.maximum(np.bincount(group_ids, counts)[group_ids] - 1, 0)


def _leave_out_copies(rows: Rows, copy_ids: Ints, counts: Floats) -> Rows:
    """Return `rows` such that leave-one-out removes one observation of a row, from it and its copies."""
    copied_fraction = 1 - (copy_ids.max() + 1) / len(rows)
    fractions = 1 / np.maximum(np.bincount(copy_ids, counts)[copy_ids], 1)
    if copied_fraction > (MIN_COPIED_FRACTION if rows.word_counts is None else 0):  # documents may be inexact copies
        return replace(rows, group_ids=copy_ids, loo_fractions=fractions)
    return replace(rows, loo_fractions=fractions * np.bincount(copy_ids, rows.weights)[copy_ids] / rows.weights)
