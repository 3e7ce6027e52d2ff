"""Multivariate normal classes, with a shared covariance or one per class.

μ_k ~ Normal(prior_mean_k, 1 / prior_count_k)        x ~ Normal(μ_k, Σ)        Σ ~ InverseWishart (see `Scatter`)
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.families.gaussian.initial_estimates import compute_pooled_variance
from bayesnb.families.protocols import SupportsCovariance
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.sources.covariance.point_masses import INDICATOR_VARIANCE, PointMassValues
from bayesnb.sources.covariance.ranks import RankTransform
from bayesnb.sources.covariance.scatter import (
    FLAT_PRIOR_COUNT,
    Scatter,
)
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng

SHARED_COVARIANCE, RANK_COVARIANCE, CLASS_COVARIANCE = "shared_covariance", "rank_covariance", "class_covariance"
# By covariance source: its strength variable, correlation variable, pair dimension and leading dimensions.
VARIABLE_NAMES: dict[str, tuple[str, str, str, tuple[str, ...]]] = {
    SHARED_COVARIANCE: ("covariance_strength", "correlation", "pair", ()),
    RANK_COVARIANCE: ("rank_covariance_strength", "rank_correlation", "pair", ()),
    CLASS_COVARIANCE: ("class_covariance_strength", "class_correlation", "class_pair", ("class",)),
}
UNOBSERVED_MEAN_VARIANCE = 4.0  # of a class mean with no observed values, on the standardised scale


@dataclass(frozen=True)
class CovarianceModel:
    """The posterior of the class means and covariances. Arrays are in units of `feature_scale`."""

    name: str
    blocks: tuple[SupportsCovariance, ...]
    feature_scale: Floats  # (feature,): the typical within-class sd
    prior_mean: Floats  # (class, feature)
    prior_count: Floats  # (class, feature)
    moments: Moments  # (class, feature)
    class_weight: Floats  # (class,)
    scatters: tuple[Scatter, ...]  # one per class, or a single shared one
    variates: Variates
    log_strength: Floats  # (scatter, draw): ln m
    rank_transform: RankTransform | None = None  # applied to the features first
    point_mass_values: PointMassValues | None = None  # if None, a point mass is a missing value
    effective_weight_factor: float = 1.0  # effective sample size per unit of weight; below 1 if rows are duplicated

    @classmethod
    def estimate_parameters(
        cls,
        name: str,
        block_posteriors: Sequence[BlockPosterior],
        sample_rows: Rows,
        expand_sample: Callable[[Floats], Rows],
        variates: Variates,
        point_mass_values: PointMassValues | None = None,
    ) -> Self:
        """Fit the model. `expand_sample` maps the sample's features to feature rows that represent the dataset."""
        blocks = tuple(
            posterior.block for posterior in block_posteriors if isinstance(posterior.block, SupportsCovariance)
        )
        class_count, rng = block_posteriors[0].block.class_count, create_rng(variates.seed, name)
        priors = [posterior.feature_priors for posterior in block_posteriors]
        scale = np.hstack([prior.within_class_sd for prior in priors])
        features = stack_features(blocks, sample_rows, point_mass_values)
        centre = np.hstack([prior.prior_mean for prior in priors])
        # The knots omit the point masses, whose ties would put a step in rank between 0 and 0.01.
        rank_transform = (
            RankTransform.from_features(stack_features(blocks, sample_rows), _find_ordered_features(block_posteriors))
            if name == RANK_COVARIANCE
            else None
        )
        rows = expand_sample(rank_transform(features) if rank_transform else features)
        if rank_transform:
            centre = rank_transform(centre)
            scale = np.where(rank_transform.is_ranked, _compute_pooled_sd(rows, class_count), scale)
        prior_mean = np.nan_to_num(centre) / scale
        prior_count = np.nan_to_num(np.hstack([prior.prior_strength for prior in priors]), nan=FLAT_PRIOR_COUNT)

        moments = Moments.from_values(rows.values / scale, rows.labels, rows.weights, class_count)
        residuals = rows.values / scale - moments.mean[rows.labels]
        class_weight = np.bincount(rows.labels, rows.weights, class_count)
        degrees_of_freedom = np.maximum(class_weight - 1, 0)
        # A class mean with no observed values and no belief is unidentified, so that feature's variance is inflated.
        is_unobserved = (moments.count == 0) & (prior_count == FLAT_PRIOR_COUNT) & (class_weight > 0)[:, None]
        extra_variance = is_unobserved * UNOBSERVED_MEAN_VARIANCE / scale**2
        if point_mass_values:
            feature_columns = np.hstack([block.get_feature_columns() for block in blocks])
            extra_variance += INDICATOR_VARIANCE * np.isin(feature_columns, point_mass_values.indicator_indices)
        if name == CLASS_COVARIANCE:
            class_masks = enumerate(rows.labels == label for label in range(class_count))
            scatters = tuple(
                Scatter.from_residuals(
                    residuals[in_class], rows.weights[in_class], degrees_of_freedom[k], extra_variance[k]
                )
                for k, in_class in class_masks
            )
        else:
            scatters = (
                Scatter.from_residuals(residuals, rows.weights, degrees_of_freedom.sum(), extra_variance.max(axis=0)),
            )
        log_strength = np.array(
            [scatter.draw_log_strength(variates.draw_count, rng) for scatter in scatters], dtype=np.float32
        )
        return cls(
            name,
            blocks,
            scale,
            prior_mean,
            prior_count,
            moments,
            class_weight,
            scatters,
            variates,
            log_strength,
            rank_transform,
            point_mass_values,
        )

    @cached_property
    def feature_columns(self) -> Ints:
        """The encoded column index of each feature, of shape (feature,)."""
        return np.hstack([block.get_feature_columns() for block in self.blocks])

    @cached_property
    def column_indices(self) -> Ints:
        return np.unique(self.feature_columns)

    @cached_property
    def posterior_count(self) -> Floats:
        """The effective sample size of each mean, including its prior, of shape (class, feature)."""
        return self.prior_count + self.moments.count

    @cached_property
    def posterior_mean(self) -> Floats:
        return (self.prior_count * self.prior_mean + self.moments.count * self.moments.mean) / self.posterior_count

    @cached_property
    def mean_variance(self) -> Floats:
        """The variance of each class mean, in units of the class covariance, of shape (class,)."""
        return 1 / self.posterior_count.mean(axis=1)

    def compute_features(self, rows: Rows) -> Floats:
        """Compute the scaled (row, feature) matrix, with NaN for missing values."""
        features = stack_features(self.blocks, rows, self.point_mass_values)
        return (self.rank_transform(features) if self.rank_transform else features) / self.feature_scale

    def compute_training_features(self, rows: Rows) -> Floats:
        """Compute the features as they entered the fit."""
        return self.compute_features(rows)

    def iter_scatters(self) -> Iterator[tuple[slice, Scatter]]:
        """Yield (class slice, scatter) for each covariance and the classes that use it."""
        class_count = len(self.class_weight) // len(self.scatters)
        return (
            (slice(class_count * index, class_count * (index + 1)), scatter)
            for index, scatter in enumerate(self.scatters)
        )


def _find_ordered_features(block_posteriors: Sequence[BlockPosterior]) -> Bools:
    """Return a (feature,) mask of the features that represent numeric or ordinal columns."""
    is_ordered = {
        column_index: column.is_ordered
        for posterior in block_posteriors
        for column_index, column in zip(posterior.block.column_indices, posterior.block.columns, strict=True)
    }
    return np.array(
        [
            is_ordered[column_index]
            for posterior in block_posteriors
            if isinstance(posterior.block, SupportsCovariance)
            for column_index in posterior.block.get_feature_columns()
        ]
    )


def _compute_pooled_sd(rows: Rows, class_count: int) -> Floats:
    moments = Moments.from_values(rows.values, rows.labels, rows.weights, class_count)
    return np.sqrt(compute_pooled_variance(moments.count, moments.sum_of_squares))


def stack_features(
    blocks: Sequence[SupportsCovariance], rows: Rows, point_masses: PointMassValues | None = None
) -> Floats:
    """Concatenate the features of `blocks` into a (row, feature) matrix."""
    rows = point_masses.fill_rows(rows) if point_masses else rows
    return np.hstack([block.compute_features(rows.select_columns(block.column_indices)) for block in blocks])
