"""Unwrapping of circular columns around their least dense point, or folding if they cover the whole circle."""

from dataclasses import replace

import numpy as np

from bayesnb.data.circular import PERIODS
from bayesnb.data.numbers import Kind
from bayesnb.families import DEFAULT_NUMERIC_FAMILY
from bayesnb.families.base import Column
from bayesnb.families.input_families import Circular
from bayesnb.preprocessing.levels import MAX_LEVEL_VALUES
from bayesnb.preprocessing.sentinels import is_sentinel_value
from bayesnb.priors.belief import Belief
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.exceptions import InputError, format_value

CUT_COUNT = 48  # candidate cut points; on a fixed grid, the cut is no training value and rarely moves between batches
KERNEL_CONCENTRATION = 10.0  # of the von Mises kernel, whose sd is then about 18°, or 72 minutes
MAX_CUT_DENSITY = 0.1  # relative to a uniform density; about 1% of new values then fall within 18° of the cut
MAX_HOURS = 72  # a number beyond this is in another unit, such as seconds or 2315 for 23:15


def fit_circular_family(kind: Kind, values: Floats, labels: Ints, weights: Floats, may_fold: bool) -> Circular:
    """Cut the circle where the kernel density of `values` is lowest, or fold it if the density is nowhere low."""
    period = PERIODS[kind]
    is_observed = ~np.isnan(values) & ~_is_sentinel(values, period)
    if not is_observed.any():
        return Circular(kind, 0.0)
    values, labels, weights = values[is_observed], labels[is_observed], weights[is_observed]
    cuts = (np.arange(CUT_COUNT) + 0.25) * period / CUT_COUNT  # the offset avoids round values and their reflections
    cosines = np.cos(2 * np.pi * (values - cuts[:, None]) / period)  # (cut, row)
    densities = np.exp(KERNEL_CONCENTRATION * cosines) @ weights
    unique_values, counts = np.unique(values % period, return_counts=True)
    has_few_values = len(unique_values) <= MAX_LEVEL_VALUES  # they become levels, which need no continuity
    if may_fold and not has_few_values and densities.min() > MAX_CUT_DENSITY * densities.mean():
        start = float(cuts[_find_folding_axis(cosines[: CUT_COUNT // 2], labels, weights)])
        # The most frequent value may become a point mass, which is reported as itself if it is not reflected.
        is_mode_reflected = Circular(kind, start, is_folded=True).find_reflected(unique_values)[counts.argmax()]
        return Circular(kind, start - period / 2 if is_mode_reflected else start, is_folded=True)
    start = float(cuts[np.log(densities).round(9).argmin()])  # rounding breaks ties regardless of the row order
    median = np.quantile(Circular(kind, start).unwrap_values(values), 0.5, weights=weights, method="inverted_cdf")
    return Circular(kind, start - period if median >= period else start)  # keeps the median in [0, period)


def _find_folding_axis(cosines: Floats, labels: Ints, weights: Floats) -> int:
    """Return the index of the axis φ that maximises the between-class variance of the (axis, row) cos(x - φ).

    The log odds of two von Mises classes are linear in one such cosine, which folding about φ preserves.
    """
    class_weights = weights * (labels == np.unique(labels)[:, None])
    centred = cosines - np.average(cosines, axis=1, weights=weights)[:, None]
    return int(((centred @ class_weights.T) ** 2 @ (1 / class_weights.sum(axis=1))).argmax())


def unwrap_column(family: Circular, column_name: str, values: Floats) -> Floats:
    """Unwrap or fold `values`. A sentinel value such as 999 is retained, so that it is not mistaken for 279°."""
    is_sentinel = _is_sentinel(values, family.period)
    if family.name == "time_of_day" and (is_invalid := (np.abs(values) > MAX_HOURS) & ~is_sentinel).any():
        raise InputError(
            f"Column {format_value(column_name)} contains {format_value(values[is_invalid][0])}, but the time_of_day "
            "family reads numbers as hours since midnight. Convert the column to hours, or to text such as '23:15'."
        )
    unwrapped = family.unwrap_values(values)
    return np.select(
        [is_sentinel, family.find_reflected(values)], [values, family.reflect_values(unwrapped)], unwrapped
    )


def encode_reflection(family: Circular, values: Floats) -> Floats:
    """Return the indicator of a folded column: 1 where a value is reflected, and NaN where it is missing."""
    return np.where(np.isnan(values) | _is_sentinel(values, family.period), np.nan, family.find_reflected(values))


def fold_values(column: Column, values: Floats) -> Floats:
    """Return the decoded `values` of any numeric column on the scale on which its family simulates them."""
    family = column.input_family
    return unwrap_column(family, column.name, values) if isinstance(family, Circular) else values


def adapt_column(column: Column) -> Column:
    """Return `column` with a family that supports all real numbers, because the origin of a circle is arbitrary."""
    has_restricted_support = column.family.is_outside_support(np.array(-0.5))
    return replace(column, family=DEFAULT_NUMERIC_FAMILY() if has_restricted_support else column.family)


def unwrap_belief(family: Circular, belief: Belief) -> Belief:
    """Shift the interval of a belief's mean by whole periods, so that its centre is on the unwrapped line."""
    if not isinstance(belief.mean, tuple):
        return belief
    centre = np.array(np.mean(belief.mean))
    shift = float(family.unwrap_values(centre) - centre)
    return replace(belief, mean=(belief.mean[0] + shift, belief.mean[1] + shift))


def _is_sentinel(values: Floats, period: float) -> Bools:
    return is_sentinel_value(values) & (np.abs(values) > period)
