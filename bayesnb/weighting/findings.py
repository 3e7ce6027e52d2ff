"""Findings on how the rows, their weights and their groups were interpreted."""

from collections.abc import Iterator

from bayesnb.data.rows import Rows
from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import Finding
from bayesnb.weighting.groups import GroupHypothesis, has_serial_correlation
from bayesnb.weighting.near_duplicates import MIN_SURPLUS
from bayesnb.weighting.observations import SMALL_WEIGHT, Observations

MIN_MEAN_FREQUENCY = 0.5
GROUPS_REMEDY = "pass `groups` (--group): each row's subject, or a distinct value per row if the rows are independent"


def check_weights(rows: Rows, observations: Observations, weight_type: str) -> Iterator[Finding]:
    """Report interpolated rows, and how weight_type="auto" interpreted the weights."""
    if observations.is_interpolated.any():
        message = (
            f"{observations.is_interpolated.mean():.0%} of the rows are interpolated between others, as by SMOTE, so "
            "they count only toward the class proportions. Fit the original rows, and set `class_prior` instead."
        )
        yield Finding("interpolated_rows", "warning", message)
    if weight_type == "frequency" and rows.weights.mean() < MIN_MEAN_FREQUENCY:
        message = (
            f'With weight_type="frequency", {len(rows):,} rows count as only {rows.weights.sum():.3g} observations. '
            'If the weights are relative, set weight_type="sampling".'
        )
        yield Finding("light_weights", "warning", message)
    if weight_type == "auto" and (rows.weights != 1).any():
        mean_count = (rows.weights / observations.unit_weights).mean()
        message = (
            f"Under sample_weight, the mean number of observations per row was taken as {mean_count:,.1f}. If each "
            'weight is a count, set weight_type="frequency". For survey or balancing weights, set it to "sampling".'
        )
        # Large integer weights are ambiguous in a table that also lists identical rows separately.
        is_large = mean_count > 2 or (rows.weights.min() > SMALL_WEIGHT[0] and not (rows.weights % 1).any())
        is_ambiguous = is_large and len(rows.find_unique()[0]) < len(rows) / (1 + rows.labels.max())
        is_ambiguous |= 2 < mean_count < rows.weights.mean() / 2  # neither interpretation prevails
        yield Finding("weight_type", "warning" if is_ambiguous else "note", message)


def check_independence(
    rows: Rows, values: Floats, observations: Observations, groups: GroupHypothesis | None
) -> Iterator[Finding]:
    """Report evidence of dependence between `rows`, for which the user declared no groups."""
    copy_count = observations.copy_ids.max() + 1
    if groups:
        message = (
            f"The rows resemble repeated measurements: {len(rows):,} rows form {groups.group_ids.max() + 1:,} groups. "
            f"{groups.probability:.0%} of the draws treat them as grouped, and the rest as independent. "
            f"To decide, {GROUPS_REMEDY}."
        )
        yield Finding("close_rows", "warning", message)
    elif copy_count < (1 - MIN_SURPLUS) * len(rows):
        message = (
            f"Rows repeat more than chance allows: {len(rows):,} rows are copies of {copy_count:,}. Copies raise a "
            f"row's relative weight, but not the effective sample size. To override this, {GROUPS_REMEDY}."
        )
        yield Finding("close_rows", "warning", message)
    elif has_serial_correlation(values[first_indices := rows.find_unique()[0]], rows.labels[first_indices]):
        message = (
            "Consecutive rows resemble each other, as when each subject's rows are listed in turn. The fit treats "
            f"them as independent, so it may be overconfident on new subjects. To decide, {GROUPS_REMEDY}."
        )
        yield Finding("serial_correlation", "warning", message)
