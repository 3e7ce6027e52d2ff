"""Per-class sufficient statistics, in the data's units, that can be merged across batches."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesnb.data.parsing import find_indices
from bayesnb.utils.arrays import Floats, Ints, Labels, divide_or_zero


def expand_class_axis(array: Floats, indices: Ints, length: int) -> Floats:
    """Return an array with `length` entries on axis 0, in which entry `indices[k]` is `array[k]` and the rest are 0."""
    expanded = np.zeros((length, *array.shape[1:]))
    expanded[indices] = array
    return expanded


def shrink_variances(sum_of_squares: Floats, count: Floats, strength: float, pooled: Floats | None = None) -> Floats:
    """Estimate (class, column) variances, with `strength` pseudo-observations of the pooled within-class variance."""
    pooled = divide_or_zero(sum_of_squares.sum(axis=0), count.sum(axis=0)) if pooled is None else pooled
    return (sum_of_squares + strength * pooled) / (count + strength)


@dataclass(frozen=True)
class Moments:
    """Weighted moments of the non-missing values. Each array is (class, column)."""

    count: Floats
    mean: Floats
    sum_of_squares: Floats  # Σ weight × (x - mean)²

    @classmethod
    def from_values(cls, values: Floats, labels: Ints, weights: Floats, class_count: int) -> Moments:
        """Compute the moments of (row, column) `values` in each class."""
        membership = sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), shape=(class_count, len(labels)))
        zero_filled = np.array(values, order="C")
        is_missing = np.isnan(zero_filled)
        zero_filled[is_missing] = 0
        count = membership @ (~is_missing).astype(float)
        mean = divide_or_zero(membership @ zero_filled, count)
        zero_filled -= mean[labels]
        zero_filled[is_missing] = 0
        return cls(count, mean, membership @ np.square(zero_filled, out=zero_filled))

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        mean_difference, fraction = other.mean - self.mean, divide_or_zero(other.count, count)
        return Moments(
            count,
            self.mean + mean_difference * fraction,
            self.sum_of_squares + other.sum_of_squares + mean_difference**2 * fraction * self.count,
        )

    def __getitem__(self, column_indices: Ints) -> Moments:
        return Moments(
            self.count[:, column_indices], self.mean[:, column_indices], self.sum_of_squares[:, column_indices]
        )

    def remap_classes(self, class_indices: Ints, class_count: int) -> Moments:
        """Return the moments over `class_count` classes, with the current ones at `class_indices`."""
        return Moments(
            *(
                expand_class_axis(array, class_indices, class_count)
                for array in (self.count, self.mean, self.sum_of_squares)
            )
        )

    def scale_classes(self, factors: Floats) -> Moments:
        """Return the statistics with the weights of each class multiplied by the (class,) `factors`."""
        return Moments(self.count * factors[:, None], self.mean, self.sum_of_squares * factors[:, None])

    @property
    def variance(self) -> Floats:
        return divide_or_zero(self.sum_of_squares, self.count)

    def compute_overall_moments(self) -> tuple[Floats, Floats]:
        """Return the (column,) mean and standard deviation of all classes combined."""
        total = self.count.sum(axis=0)
        mean = divide_or_zero((self.count * self.mean).sum(axis=0), total)
        return mean, np.sqrt(
            divide_or_zero((self.sum_of_squares + self.count * (self.mean - mean) ** 2).sum(axis=0), total)
        )


@dataclass(frozen=True)
class LevelCounts:
    """The weighted frequency, in each class, of each level or distinct number of one column."""

    levels: Labels  # sorted
    count: Floats  # (class, level)

    @classmethod
    def from_values(
        cls, values: Floats, levels: Labels | None, labels: Ints, weights: Floats, class_count: int
    ) -> LevelCounts:
        """Count the (row,) `values`, which are codes into `levels`, or numbers if `levels` is None."""
        is_observed = ~np.isnan(values)
        if levels is None:
            levels, codes = np.unique(values[is_observed], return_inverse=True)
        else:
            codes = values[is_observed].astype(int)
        count = np.bincount(labels[is_observed] * len(levels) + codes, weights[is_observed], class_count * len(levels))
        return cls(levels, count.reshape(class_count, len(levels)).astype(float))

    def __add__(self, other: LevelCounts) -> LevelCounts:
        levels = np.union1d(self.levels, other.levels)
        return LevelCounts(levels, self.reindex_levels(levels) + other.reindex_levels(levels))

    def reindex_levels(self, levels: Labels | tuple[str, ...]) -> Floats:
        """Return the (class, level) counts for `levels`, a superset of the current levels."""
        return expand_class_axis(self.count.T, find_indices(self.levels, levels), len(levels)).T

    def remap_classes(self, class_indices: Ints, class_count: int) -> LevelCounts:
        """Return the counts over `class_count` classes, with the current ones at `class_indices`."""
        return LevelCounts(self.levels, expand_class_axis(self.count, class_indices, class_count))


@dataclass(frozen=True)
class ScatterStatistics:
    """The mean and scatter matrix of each class, over the rows without missing values."""

    count: Floats  # (class,)
    mean: Floats  # (class, feature)
    scatter: Floats  # (class, feature, feature): Σ weight × (x - mean)(x - mean)ᵀ

    @classmethod
    def from_features(cls, features: Floats, labels: Ints, weights: Floats, class_count: int) -> ScatterStatistics:
        """Compute the statistics of the complete rows of (row, feature) `features`."""
        feature_count = features.shape[1]
        count = np.zeros(class_count)
        mean = np.zeros((class_count, feature_count))
        scatter = np.zeros((class_count, feature_count, feature_count))
        is_complete = ~np.isnan(features).any(axis=1)
        for label in np.unique(labels[is_complete]):
            is_member = is_complete & (labels == label)
            member_features, member_weights = features[is_member], weights[is_member]
            count[label] = member_weights.sum()
            mean[label] = member_weights @ member_features / count[label]
            weighted_deviations = (member_features - mean[label]) * np.sqrt(member_weights)[:, None]
            scatter[label] = weighted_deviations.T @ weighted_deviations
        return cls(count, mean, scatter)

    def __add__(self, other: ScatterStatistics) -> ScatterStatistics:
        count = self.count + other.count
        mean_difference, fraction = other.mean - self.mean, divide_or_zero(other.count, count)
        between_scatter = (
            (fraction * self.count)[:, None, None] * mean_difference[:, :, None] * mean_difference[:, None]
        )
        return ScatterStatistics(
            count, self.mean + mean_difference * fraction[:, None], self.scatter + other.scatter + between_scatter
        )

    def remap_classes(self, class_indices: Ints, class_count: int) -> ScatterStatistics:
        """Return the statistics over `class_count` classes, with the current ones at `class_indices`."""
        return ScatterStatistics(
            *(expand_class_axis(array, class_indices, class_count) for array in (self.count, self.mean, self.scatter))
        )

    def scale_classes(self, factors: Floats) -> ScatterStatistics:
        """Return the statistics with the weights of each class multiplied by the (class,) `factors`."""
        return ScatterStatistics(self.count * factors, self.mean, self.scatter * factors[:, None, None])

    def convert_features(self, old_features: Floats, new_features: Floats, labels: Ints) -> ScatterStatistics | None:
        """Convert the statistics to new features, given a sample of the rows as (row, feature) in both encodings.

        With the regression new = old B + residual fitted to the sample, the scatter matrix S becomes Bᵀ S B plus the
        rescaled residual scatter. This is exact if the new features are linear in the old. Return None if the sample
        has too few complete rows.
        """
        is_complete = ~(np.isnan(old_features).any(axis=1) | np.isnan(new_features).any(axis=1))
        old_features, new_features, labels = old_features[is_complete], new_features[is_complete], labels[is_complete]
        class_count, unit_weights = len(self.count), np.ones(len(labels))
        if len(labels) < 2 * old_features.shape[1] + class_count:
            return None
        old_mean, new_mean = (
            Moments.from_values(features, labels, unit_weights, class_count).mean
            for features in (old_features, new_features)
        )
        old_features, new_features = old_features - old_mean[labels], new_features - new_mean[labels]
        inverse_sd = divide_or_zero(1, old_features.std(axis=0))
        slopes = inverse_sd[:, None] * np.linalg.lstsq(old_features * inverse_sd, new_features, rcond=1e-8)[0]
        residuals = ScatterStatistics.from_features(
            new_features - old_features @ slopes, labels, unit_weights, class_count
        )
        is_sampled = residuals.count > 0
        scatter = (
            slopes.T @ self.scatter @ slopes
            + residuals.scatter * divide_or_zero(self.count, residuals.count)[:, None, None]
        )
        return ScatterStatistics(
            self.count * is_sampled, new_mean + (self.mean - old_mean) @ slopes, scatter * is_sampled[:, None, None]
        )

    def build_pseudo_rows(self) -> tuple[Floats, Ints, Floats]:
        """Return the features, labels and weights of pseudo-observations that have exactly these statistics.

        They are sigma points: a pair on opposite sides of each class mean, along each eigenvector of its covariance.
        """
        labels, feature_count = np.flatnonzero(self.count), self.mean.shape[1]
        eigenvalues, eigenvectors = np.linalg.eigh(self.scatter[labels] / self.count[labels, None, None])
        offsets = np.sqrt(feature_count * eigenvalues.clip(min=0))[..., None] * eigenvectors.mT
        features = self.mean[labels, None] + np.concatenate([offsets, -offsets], axis=1)
        return (
            features.reshape(-1, feature_count),
            labels.repeat(2 * feature_count),
            self.count[labels].repeat(2 * feature_count) / (2 * feature_count),
        )
