"""Detection of rows that lie far closer together than independent rows would, as repeated measurements do.

Let r_k be the distance from a row to its k-th nearest neighbour in its class. Among independent rows, the spacings

    s_k = k ln(r_(k+1) / r_k)

are exponential with the mean 1 / dimension, at every rank and for any density. A row has a far larger spacing where its
replicates end. That happens at a similar distance for all subjects, so the test statistic at each radius is the mean
of the spacings that contain it. Those are length-biased, so under independence it is twice the mean spacing.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero

MIN_SURPLUS = 0.15  # the fraction of rows that must replicate another row; fewer hardly bias leave-one-out
MAX_PROBES = 500  # rows whose neighbours are computed
MAX_DISCRETE_VALUES = 10  # a column with no more values is compared as a categorical one
SCALE_QUANTILE = 0.75  # of a column's absolute residuals, so that outliers don't affect its scale
NEIGHBOUR_COUNT = 20  # the nearest neighbours, which estimate the mean spacing
MAX_CLUSTER_FRACTION = 0.4  # of its class; a larger cluster of over NEIGHBOUR_COUNT rows is a subpopulation
RADIUS_COUNT = 40
MAX_SPACING = 6.0  # in mean spacings; larger ones are clipped, so that a few outliers are not significant
NULL_SPACING = 2.5  # the test statistic that real tables of independent rows reach, in mean spacings
CRITICAL_VALUE = 5.5  # of the statistic's excess over NULL_SPACING, times √(number of clusters)
MIN_CLUSTERS = 5


@dataclass(frozen=True)
class Points:
    """Rows in a metric space."""

    continuous: Floats  # (row, column), in units of the within-class scale
    discrete: Floats  # (row, column)

    def __getitem__(self, row_indices: Ints | Bools) -> Points:
        return Points(self.continuous[row_indices], self.discrete[row_indices])

    def compute_distances(self, other: Points) -> Floats:
        """Compute the (row, other row) root mean square difference, times √(1 + discrete values that differ).

        A sum of the two terms would make each combination of levels a cluster. A product preserves the spacings.
        """
        squares = (self.continuous**2).sum(axis=1)[:, None] + (other.continuous**2).sum(axis=1)
        squares -= 2 * self.continuous @ other.continuous.T
        mismatches = np.ones(squares.shape, dtype=np.uint8)
        for column, other_column in zip(self.discrete.T, other.discrete.T, strict=True):
            mismatches += column[:, None] != other_column
        return np.sqrt(np.maximum(squares / self.continuous.shape[1], 1e-12) * mismatches)


def cluster_near_duplicates(values: Floats, is_categorical: Bools, labels: Ints) -> tuple[Ints, float] | None:
    """Cluster unique rows within their classes, or return None if their spacings are those of independent rows.

    Also return Cohen's κ between a clustered row's label and those of its neighbours in any class, weighted by
    1 / rank². Replicates share their label, so κ ≈ 1. The cells of a factorial design, common profiles and
    subpopulations span the classes.
    """
    steps = np.diff(np.sort(values, axis=0), axis=0)
    is_continuous = ~is_categorical & ((steps > 0).sum(axis=0) >= MAX_DISCRETE_VALUES)
    if not is_continuous.any():
        return None
    resolution = _compute_quantile(np.where(steps > 0, steps, np.nan)[:, is_continuous], 0.5)
    continuous = _standardise(values[:, is_continuous], resolution, labels)
    points = Points(continuous, np.nan_to_num(values[:, ~is_continuous], nan=np.inf))
    stride = math.ceil(len(labels) / MAX_PROBES)
    class_members: list[Ints] = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    probes = np.concatenate([members[::stride] for members in class_members])
    observed_fractions = (~np.isnan(values[probes][:, is_continuous])).mean(axis=1)
    radius = _find_radius(np.log(_find_neighbour_distances(points, class_members, stride)), observed_fractions, stride)
    if radius is None:
        return None

    from scipy.cluster import hierarchy  # slow to import

    cluster_ids = np.arange(len(labels))
    for members in class_members:
        if len(members) > 1:
            distances = points[members].compute_distances(points[members])[np.triu_indices(len(members), 1)]
            tree = hierarchy.linkage(distances, "average")  # single linkage would chain adjacent subjects
            cluster_ids[members] = cluster_ids.max() + hierarchy.fcluster(tree, radius, "distance")
    if len(np.unique(cluster_ids)) > (1 - MIN_SURPLUS) * len(labels):
        return None
    distances = points[probes].compute_distances(points)
    distances[np.arange(len(probes)), probes] = np.inf
    rank_weights = (distances < radius) / (1 + distances.argsort(axis=1).argsort(axis=1)) ** 2
    disagreements = divide_or_zero(np.vecdot(rank_weights, labels != labels[probes, None]), rank_weights.sum(axis=1))
    disagreement = np.mean(disagreements, where=rank_weights.any(axis=1))
    return cluster_ids, 1 - float(divide_or_zero(disagreement, 1 - np.mean(np.bincount(labels)[labels]) / len(labels)))


def _standardise(values: Floats, resolution: Floats, labels: Ints) -> Floats:
    """Scale the columns, impute the class medians, and jitter by `resolution`, since ties would resemble replicates."""
    medians = np.zeros(values.shape)
    for label in np.unique(labels):
        medians[labels == label] = _compute_quantile(values[labels == label], 0.5)
    scale = np.maximum(_compute_quantile(np.abs(values - medians), SCALE_QUANTILE), resolution)
    jitter = resolution * np.random.default_rng(0).uniform(-0.5, 0.5, values.shape)
    return (np.where(np.isnan(values), medians, values) - _compute_quantile(values, 0.5) + jitter) / scale


def _compute_quantile(values: Floats, probability: float) -> Floats:
    """Compute a (column,) quantile that ignores NaN, or 0 for an empty column. `np.nanquantile` is far slower."""
    ranks = (probability * (~np.isnan(values)).sum(axis=0)).astype(int)
    return np.nan_to_num(np.sort(values, axis=0)[ranks, np.arange(values.shape[1])])


def _find_neighbour_distances(points: Points, class_members: list[Ints], stride: int) -> Floats:
    """Compute the (probe, rank) r_k, with NaN beyond the largest cluster size that the probe's class allows."""
    sizes = np.array([len(members) for members in class_members])
    # Beyond the nearest two thirds of a class, its boundary inflates the spacings.
    max_ranks = np.maximum(MAX_CLUSTER_FRACTION * sizes, np.minimum(NEIGHBOUR_COUNT, 2 * sizes / 3)).astype(int)
    blocks = []
    for members, max_rank in zip(class_members, max_ranks, strict=True):
        distances = np.sort(points[members[::stride]].compute_distances(points[members]), axis=1)
        blocks.append(np.full((len(distances), max_ranks.max()), np.nan))
        blocks[-1][:, :max_rank] = distances[:, 1 : max_rank + 1]  # rank 0 is the probe itself
    return np.concatenate(blocks)


def _find_radius(log_distances: Floats, observed_fractions: Floats, stride: int) -> float | None:
    """Return the distance within which rows are replicates, or None. The probes are one in every `stride` rows."""
    probe_count, rank_count = log_distances.shape
    # Rows with missing values have fewer dimensions, and therefore larger spacings.
    spacings = observed_fractions[:, None] * np.arange(1, rank_count) * np.diff(log_distances, axis=1)
    if np.isnan(spacings).all():
        return None
    mean_spacing = max(np.nanmedian(spacings[:, :NEIGHBOUR_COUNT]) / np.log(2), 1e-9)
    # No spacing contains a radius that lies below a probe's first neighbour or beyond its last.
    spacings = np.pad(spacings / mean_spacing, ((0, 0), (1, 1)), constant_values=np.nan)

    bounds = _compute_quantile(log_distances[:, :1], 0.1)[0], _compute_quantile(log_distances.reshape(-1, 1), 0.9)[0]
    bins = np.linspace(*bounds, RADIUS_COUNT).searchsorted(log_distances)  # NaN sorts last
    bins += (RADIUS_COUNT + 1) * np.arange(probe_count)[:, None]
    histogram = np.bincount(bins.ravel(), minlength=probe_count * (RADIUS_COUNT + 1)).reshape(probe_count, -1)
    ranks = histogram.cumsum(axis=1)[:, :-1]  # (probe, radius): the number of neighbours within the radius
    selected = np.take_along_axis(spacings, ranks, axis=1)

    probe_weights = ~np.isnan(selected) * np.minimum(stride / (ranks + 1), 1)  # each cluster counts once
    cluster_counts = probe_weights.sum(axis=0)
    statistics = divide_or_zero((probe_weights * np.fmin(selected, MAX_SPACING)).sum(axis=0), cluster_counts)
    # Outliers, such as rows in the wrong unit, can cluster too. But they are few, and their radius covers all inliers.
    surplus = ((selected >= NULL_SPACING) * ranks / (ranks + 1)).mean(axis=0)
    covered_fractions = ((ranks > 0) & np.isnan(selected)).mean(axis=0)
    is_significant = (statistics - NULL_SPACING) * np.sqrt(cluster_counts) >= CRITICAL_VALUE
    is_significant &= (cluster_counts >= MIN_CLUSTERS) & (surplus >= MIN_SURPLUS) & (covered_fractions < 0.5)
    return _select_radius(log_distances, spacings, ranks[:, is_significant]) if is_significant.any() else None


def _select_radius(log_distances: Floats, spacings: Floats, ranks: Ints) -> float:
    """Return the radius that separates subjects best, given the (probe, radius) `ranks` at the significant radii.

    That is the one with the largest ratio of distances. Subjects of equal size end at one rank, even if their radii
    differ, so constant ranks are candidates too.
    """
    constant_ranks = np.arange(1, min(log_distances.shape[1], NEIGHBOUR_COUNT))
    null_means = np.repeat([2, 1], [ranks.shape[1], len(constant_ranks)])
    ranks = np.hstack([ranks, np.tile(constant_ranks, (len(ranks), 1))])
    selected = np.take_along_axis(spacings, ranks, axis=1)
    is_large = selected >= NULL_SPACING
    log_ratios = np.nansum((np.minimum(selected, MAX_SPACING * ranks) - null_means) / np.maximum(ranks, 1), axis=0)
    best = np.where(is_large.any(axis=0), log_ratios, -np.inf).argmax()
    probes = np.flatnonzero(is_large[:, best])
    inner, outer = log_distances[probes, ranks[probes, best] - 1], log_distances[probes, ranks[probes, best]]
    return float(np.exp(np.median(inner + outer) / 2))
