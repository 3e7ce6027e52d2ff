"""Groups of dependent rows. Declared groups are certain, and inferred groups are a hypothesis."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesnb.data.hashing import find_unique_rows
from bayesnb.data.statistics import Moments
from bayesnb.utils.arrays import Bools, Floats, Ints, compute_ramp
from bayesnb.weighting.near_duplicates import MAX_DISCRETE_VALUES, cluster_near_duplicates
from bayesnb.weighting.shared_values import cluster_shared_values

MAX_ROWS, MAX_COLUMNS = 10_000, 200  # clustering computes all distances within a class; more columns add no power
# Clusters within the classes can be subjects or recurring profiles, which the rows alone can't distinguish. The odds
# favour subjects, since ignoring those makes the model overconfident, and the opposite mistake only underconfident.
MAX_PROBABILITY = 0.75
LABEL_AGREEMENT = (0.75, 0.92)  # Cohen's κ within the clusters, over which the probability rises from 0
MIN_SERIAL_CORRELATION, MIN_SERIAL_Z_SCORE = 0.27, 4.0
MIN_SORTED_CORRELATION = 0.75  # the autocorrelation of a column by which the rows may be sorted


@dataclass(frozen=True)
class GroupHypothesis:
    """A partition of the rows into groups, and the probability that the rows of a group are dependent."""

    group_ids: Ints  # (row,): codes from 0
    probability: float = 1.0

    @classmethod
    def from_names(cls, names: Floats | Ints) -> GroupHypothesis | None:
        """Group the rows by `names`. A missing name is a group of its own. Return None if no two rows share a group."""
        group_ids = pd.factorize(names)[0]
        group_ids[group_ids < 0] = group_ids.max() + 1 + np.arange((group_ids < 0).sum())
        return cls(group_ids) if group_ids.max() + 1 < len(group_ids) else None


def infer_groups(values: Floats, is_categorical: Bools, labels: Ints) -> GroupHypothesis | None:
    """Infer groups from (row, column) `values`, or return None if the rows appear independent."""
    if not values.size or len(values) > MAX_ROWS:
        return None
    columns = slice(None, None, math.ceil(values.shape[1] / MAX_COLUMNS))
    # Only the sorted unique rows are used, so that neither the row order nor the duplicates affect the result.
    first_indices, inverse = find_unique_rows(np.column_stack([labels, values[:, columns]]), sort=True)
    arguments = values[first_indices, columns], is_categorical[columns], labels[first_indices]
    cluster_ids, agreement = cluster_near_duplicates(*arguments) or (cluster_shared_values(*arguments), 1.0)
    probability = MAX_PROBABILITY * compute_ramp(agreement, *LABEL_AGREEMENT)
    if cluster_ids is None or not probability:
        return None
    return GroupHypothesis(np.unique(cluster_ids, return_inverse=True)[1][inverse], probability)


def has_serial_correlation(values: Floats, labels: Ints) -> bool:
    """Return whether consecutive rows of a class resemble each other, as when each subject's rows are listed in turn.

    The statistic is the columns' mean lag-1 autocorrelation within the classes and the strata by which the table is
    sorted, after regressing out one further column by which it may be.
    """
    order = labels.argsort(kind="stable")
    values = values[order, :: math.ceil(values.shape[1] / MAX_COLUMNS) or 1]
    stratum_ids = _find_strata(values, labels[order])
    moments = Moments.from_values(values, stratum_ids, np.ones(len(labels)), int(stratum_ids[-1]) + 1)
    residuals = np.nan_to_num(values - moments.mean[stratum_ids])
    norms = np.linalg.norm(residuals, axis=0)
    is_varying = norms > 1e-9 * np.linalg.norm(np.nan_to_num(values), axis=0)
    if is_varying.sum() < 2:
        return False
    residuals = residuals[:, is_varying] / norms[is_varying]
    autocorrelations = (residuals[1:] * residuals[:-1]).sum(axis=0)
    sort_key = residuals[:, autocorrelations.argmax()] * (autocorrelations.max() > MIN_SORTED_CORRELATION)
    residuals = residuals - np.outer(sort_key, sort_key @ residuals)
    gram = residuals.T @ residuals
    correlation = (residuals[1:] * residuals[:-1]).sum() / max(float(gram.trace()), 1e-9)
    standard_error = np.linalg.norm(gram) / max(float(gram.trace()), 1e-9) / np.sqrt(len(values))
    return bool(correlation > max(MIN_SERIAL_CORRELATION, MIN_SERIAL_Z_SCORE * float(standard_error)))


def _find_strata(values: Floats, labels: Ints) -> Ints:
    """Return (row,) ids that split the sorted `labels` by each factor by which the rows are sorted, in any nesting.

    A factor is a discrete column whose levels span the classes, unlike those of a subject's identifier.
    """
    codes = [pd.factorize(column, use_na_sentinel=False)[0] for column in values.T]
    factors = [
        column
        for column in codes
        if column.max() < min(MAX_DISCRETE_VALUES, len(np.unique(labels * MAX_DISCRETE_VALUES + column)) - 1)
    ]
    stratum_ids = pd.factorize(labels)[0]
    while True:
        splits = (pd.factorize(stratum_ids * MAX_DISCRETE_VALUES + column)[0] for column in factors)
        split = next((ids for ids in splits if ids[-1] > stratum_ids[-1] and (np.diff(ids) >= 0).all()), None)
        if split is None:
            return stratum_ids
        stratum_ids = split
