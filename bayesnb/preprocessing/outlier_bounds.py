"""The range of values that each class explains. A value outside the range of every class is an outlier.

The bounds decide only which training values enter the means and covariances, and where a value's evidence saturates.
`contamination` models the outliers themselves.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments, shrink_variances
from bayesnb.families.base import Family
from bayesnb.families.common import estimate_resolution
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero

BOUND_HALF_WIDTH = 4.5  # in sds, for many rows and up to REFERENCE_COLUMN_COUNT columns
REFERENCE_COLUMN_COUNT = 20
RANGE_MARGIN, RANGE_MARGIN_COUNT = 0.3, 8.0  # the bounds exceed the range of n inliers by at most 0.3 + 8 / n of it
POOLING_STRENGTH = 4.0  # pseudo-observations that shrink a class's variance toward the pooled variance
KURTOSIS_PRIOR_COUNT = 300  # pseudo-observations that shrink the excess kurtosis toward 0
MAX_OUTLIER_FRACTION, MIN_MODE_COUNT = 0.15, 5  # more distant values than both are a second mode
# A cluster lies this many times the range of the remaining values away from them, as after a change of units.
MIN_CLUSTER_DISTANCE, MAX_CLUSTER_FRACTION, MIN_CLUSTER_COUNT = 3.0, 0.35, 3
MIN_RANGE_VALUES = 6  # distinct values that are required to estimate that range


@dataclass(frozen=True)
class OutlierBounds:
    """The inlier range of each class. Both arrays are (class, column), and NaN where a class has no values."""

    low: Floats
    high: Floats

    @classmethod
    def create_unbounded(cls, class_count: int, column_count: int) -> OutlierBounds:
        return cls(np.full((class_count, column_count), -np.inf), np.full((class_count, column_count), np.inf))

    def scale_widths(self, factor: float) -> OutlierBounds:
        """Return bounds with the same midpoints, and each finite width multiplied by `factor`."""
        margin = (1 - factor) / 2 * np.nan_to_num(self.high - self.low, posinf=0)
        return OutlierBounds(self.low + margin, self.high - margin)

    def limit_extrapolation(self, values: Floats) -> OutlierBounds:
        """Return bounds that end near the range of the inliers among `values`. A skewed family's can be far wider."""
        inliers = np.where(self.find_outliers(values), np.nan, values)
        moments = Moments.from_values(inliers, np.zeros(len(values), dtype=int), np.ones(len(values)), 1)
        (count,), (mean,), (step,) = moments.count, moments.mean, moments.variance**0.5 / 2
        # The extremes are rounded to half an sd, so that a saved model doesn't determine them.
        extremes = np.array([np.fmin.reduce(inliers), np.fmax.reduce(inliers)])
        minimum, maximum = mean + step * divide_or_zero(extremes - mean, step).round()
        margin = (RANGE_MARGIN + divide_or_zero(RANGE_MARGIN_COUNT, count)) * (maximum - minimum)
        margin += 2 * estimate_resolution(inliers)  # so that counts of 0 and 1 admit a 3
        low, high = np.where(margin > 0, [minimum - margin, maximum + margin], [[-np.inf], [np.inf]])
        return OutlierBounds(np.maximum(self.low, low), np.minimum(self.high, high))

    def find_outliers(self, values: Floats) -> Bools:
        """Return a (row, column) mask of the values outside the bounds of every class."""
        is_inlier = np.isnan(values) | np.isnan(self.low).all(axis=0)
        for low, high in zip(self.low, self.high, strict=True):
            is_inlier |= (values >= low) & (values <= high)
        return ~is_inlier

    def compute_distances(self, values: Floats, column_indices: Ints) -> Floats:
        """Compute how far each value lies outside the nearest bounds of its column, in half-widths of those bounds."""
        low, high = self.low[:, column_indices], self.high[:, column_indices]
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.fmax(np.fmin.reduce(2 * np.maximum(low - values, values - high) / (high - low)), 0)


def compute_quartiles(rows: Rows, class_count: int) -> Floats:
    """Compute (5, class, column): the count, the three quartiles, and the standard normal's expected quartile range."""
    statistics, overall_median = np.full((5, class_count, rows.values.shape[1]), np.nan), _sort_values(rows.values)[2]
    statistics[0] = 0
    for label in np.unique(rows.labels):
        count, lower, below, above, upper = _sort_values(rows.values[rows.labels == label])
        # Of the two middle values, the one nearer to the other classes is less likely to be an outlier.
        median = np.where(np.abs(below - overall_median) <= np.abs(above - overall_median), below, above)
        normal_range = -2 * special.ndtri((np.ceil((count - 1) / 4) + 0.625) / (np.maximum(count, 1) + 0.25))
        statistics[:, label] = count, lower, median, upper, normal_range
    return statistics


def _sort_values(values: Floats) -> list[Floats]:
    """Return each column's count, lower quartile, two middle values and upper quartile, with ranks rounded inward."""
    count = np.sum(~np.isnan(values), axis=0, dtype=float)
    last = np.maximum(count - 1, 0)
    ranks = np.array([np.ceil(last / 4), np.floor(last / 2), np.ceil(last / 2), np.floor(3 * last / 4)], dtype=int)
    return [count, *np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)]


def fit_outlier_bounds(family: Family, rows: Rows, quartiles: Floats, resolutions: Floats) -> OutlierBounds:
    """Fit the bounds on the scale of `family`: first from the quartiles, then from the moments of the inliers."""
    count, lower, median, upper, normal_range = quartiles
    transformed = family.transform(rows.values)
    min_variance = np.nan_to_num(resolutions * np.exp(family.compute_log_jacobian(median))) ** 2 / 2
    has_range = normal_range > 1e-9
    sd = has_range * np.nan_to_num(divide_or_zero(family.transform(upper) - family.transform(lower), normal_range))
    # Quartiles are half as efficient as moments, and a few rows can put them very close together.
    bounds = _build_bounds(family.transform(median), sd**2 + min_variance, has_range * (count - 1) / 2, widening=8)
    is_outlier = bounds.find_outliers(transformed)
    is_outlier &= is_outlier.sum(axis=0) < np.maximum(MAX_OUTLIER_FRACTION * count.sum(axis=0), MIN_MODE_COUNT)

    for _ in range(2):  # the second pass includes the values that the first readmitted
        inliers = np.where(is_outlier | np.isinf(transformed), np.nan, transformed)
        moments = Moments.from_values(inliers, rows.labels, rows.weights, len(count))
        mean, degrees_of_freedom = np.where(moments.count > 0, moments.mean, np.nan), np.maximum(moments.count - 1, 0)
        variance = divide_or_zero(moments.sum_of_squares, degrees_of_freedom) + min_variance
        fourth_powers = divide_or_zero((inliers - mean[rows.labels]) ** 2, variance[rows.labels]) ** 2
        inlier_count = moments.count.sum(axis=0)
        excess_kurtosis = (np.nansum(fourth_powers, axis=0) - 3 * inlier_count) / (inlier_count + KURTOSIS_PRIOR_COUNT)
        tail_factor = 1 + (excess_kurtosis / 3).clip(0, 1)
        bounds = _build_bounds(mean, variance * tail_factor**2, degrees_of_freedom, widening=4)
        if not (is_readmitted := is_outlier & ~bounds.find_outliers(transformed)).any():
            break
        is_outlier &= ~is_readmitted
    return OutlierBounds(family.inverse_transform(bounds.low), family.inverse_transform(bounds.high))


def _build_bounds(centre: Floats, variance: Floats, degrees_of_freedom: Floats, widening: float) -> OutlierBounds:
    """Build bounds that widen by `widening` / degrees of freedom, as the quantiles of a Student-t do."""
    sd = np.sqrt(shrink_variances(degrees_of_freedom * variance, degrees_of_freedom, POOLING_STRENGTH))
    pooled_df = np.minimum(degrees_of_freedom + 2 * POOLING_STRENGTH, degrees_of_freedom.sum(axis=0))
    # The maximum of p normal values grows as √(2 ln p).
    sd_count = np.sqrt(BOUND_HALF_WIDTH**2 + 2 * np.log(max(centre.shape[1] / REFERENCE_COLUMN_COUNT, 1)))
    half_width = np.where(sd > 0, sd_count * sd * (1 + divide_or_zero(widening, pooled_df)), np.inf)
    return OutlierBounds(centre - half_width, centre + half_width)


def find_outlier_clusters(values: Floats, labels: Ints) -> Bools:
    """Return a (row, column) mask of distant clusters, which would mask themselves by shifting the quartiles.

    A cluster that holds most of a class is that class's range instead.
    """
    is_outlier, membership = np.zeros(values.shape, dtype=bool), 1.0 * (labels == np.unique(labels)[:, None])
    count, class_counts = np.sum(~np.isnan(values), axis=0), membership @ ~np.isnan(values)
    count_above = count - 1 - np.arange(len(values))[:, None]
    is_minority = (count_above >= MIN_CLUSTER_COUNT) & (count_above <= MAX_CLUSTER_FRACTION * count)
    for signed in (values, -values):
        ordered = np.sort(signed, axis=0)
        spacings = np.diff(ordered, axis=0, append=np.nan)
        ranges = ordered - np.take_along_axis(ordered, count[None] // 20, axis=0)  # skips outliers on the other side
        is_split = (spacings > MIN_CLUSTER_DISTANCE * ranges) & ((spacings > 0).cumsum(axis=0) >= MIN_RANGE_VALUES)
        is_clustered = signed > np.where(is_split & is_minority, ordered, np.inf).min(axis=0)
        is_outlier |= is_clustered & (2 * membership @ is_clustered <= class_counts).all(axis=0)
    return is_outlier
