"""The priors of a fit, as 90% intervals in the data's units.

A default prior is shown with its scale hyperparameters at their medians. They are deliberately vague, so the marginal
intervals would mostly describe their tails: a class mean could be any value within several sds of the whole column.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.families.base import Block, Column
from bayesnb.families.transforms import ColumnTransforms
from bayesnb.fitting.result import Fit
from bayesnb.priors.belief import Belief, SavedDistribution, describe_distribution, get_prior_range, is_distribution
from bayesnb.utils.arrays import Floats, compute_central_interval, create_rng

MAX_PRIOR_DRAWS = 4000
MIN_PRIOR_DRAWS, MAX_PRIOR_ELEMENTS = 200, 4_000_000  # a wide block uses fewer draws
ALL_CLASSES_LABEL, REMAINING_CLASSES_LABEL = "(all)", "(others)"
PREDICTIVE_PARAMETER = "value"  # the `parameter` of a prior predictive interval
TABLE_COLUMNS = ["column", "family", "class", "source", "parameter", "level", "lower", "upper", "note"]

type Intervals = dict[tuple[str, str], Floats]  # (parameter, level) -> (class, 2) bounds


def build_prior_table(fit: Fit, blocks: Sequence[Block] | None = None) -> pd.DataFrame:
    """Build `priors_`, with a row per parameter of each belief and of the default prior.

    The rows of a point-mass indicator follow those of its parent column.
    """
    schema, records = fit.schema, {}
    for block in fit.blocks if blocks is None else blocks:
        for encoded_index, column, intervals in zip(
            block.column_indices, block.columns, _iter_intervals(block), strict=True
        ):
            records[schema.parent_indices[encoded_index], encoded_index] = _iter_records(
                fit, encoded_index, column, intervals
            )
    return pd.DataFrame([record for key in sorted(records) for record in records[key]], columns=TABLE_COLUMNS)


def _iter_intervals(block: Block) -> Iterator[Intervals]:
    """Yield each column's prior intervals. The seed is fixed, so that they do not depend on `random_state`."""
    parameter_count = block.class_count * sum(len(column.levels) or 1 for column in block.columns)
    draw_count = int(np.clip(MAX_PRIOR_ELEMENTS // parameter_count, MIN_PRIOR_DRAWS, MAX_PRIOR_DRAWS))
    rng = create_rng(0, "prior")
    coords, draws = block.get_coordinates(), block.sample_prior(draw_count, rng, fixes_scales=True)
    bounds = {
        name: dict(zip(coords[dims[-1]], _compute_bounds(values), strict=True))
        for name, (dims, values) in block.compute_variables(draws).items()
    }
    predictive_intervals = {}
    if transforms := ColumnTransforms.from_families([column.family for column in block.columns]).transformed_groups:
        predictive_bounds = _compute_bounds(block.simulate_values(draws, np.arange(block.class_count), rng))
        predictive_intervals = {
            index: {(PREDICTIVE_PARAMETER, ""): predictive_bounds[index]}
            for indices, _ in transforms
            for index in indices
        }
    for index, column in enumerate(block.columns):
        if column.levels:
            yield {("probability", level): bounds["probability"][f"{column.name}={level}"] for level in column.levels}
        else:
            intervals = {(name, ""): bounds_by_column[column.name] for name, bounds_by_column in bounds.items()}
            yield intervals | predictive_intervals.get(index, {})


def _compute_bounds(draws: Floats) -> Floats:
    """Compute (column or level, class, 2) bounds of the 90% intervals from (class, column or level, draw) draws."""
    with np.errstate(invalid="ignore"):
        return np.stack(compute_central_interval(draws, 0.9), axis=-1).swapaxes(0, 1)


def _iter_records(fit: Fit, encoded_index: int, column: Column, intervals: Intervals) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `priors_` for an encoded column.

    Under a log or power transform, the tails of a vague prior dominate `mean` and `sd`, whose intervals are then
    uninformative. Classes without a belief report the prior predictive interval of a single `value` instead.
    """
    family = f"{column.family}{' (auto)' if column.is_auto_selected else ''}"
    predictive_intervals = {key: bounds for key, bounds in intervals.items() if key == (PREDICTIVE_PARAMETER, "")}
    parameter_intervals = {key: bounds for key, bounds in intervals.items() if key not in predictive_intervals}
    for class_index, belief in column.beliefs.items():
        for (parameter, level), bounds in parameter_intervals.items():
            source, (lower, upper), note = _describe_belief(belief, parameter, bounds[class_index])
            yield column.name, family, str(fit.classes[class_index]), source, parameter, level, lower, upper, note
    if default_classes := [class_index for class_index in range(len(fit.classes)) if class_index not in column.beliefs]:
        class_label = REMAINING_CLASSES_LABEL if column.beliefs else ALL_CLASSES_LABEL
        note = _format_note(fit, encoded_index)
        for (parameter, level), bounds in (predictive_intervals or parameter_intervals).items():
            yield column.name, family, class_label, "default", parameter, level, *bounds[default_classes[0]], note


def _describe_belief(belief: Belief, parameter: str, simulated_bounds: Floats) -> tuple[str, Any, str]:
    """Return the source, bounds and note of `parameter` in a class that has a belief."""
    specification = belief.shares if parameter == "probability" else getattr(belief, parameter)
    if specification is None:
        return "default", simulated_bounds, ""
    if isinstance(specification, Mapping):
        return "belief", simulated_bounds, f"prior strength of {belief.strength:g} rows"
    note = describe_distribution(specification) if is_distribution(specification) else ""
    has_bounds = parameter != "probability" and not isinstance(specification, SavedDistribution)
    return "belief", get_prior_range(specification) if has_bounds else (np.nan, np.nan), note


def _format_note(fit: Fit, encoded_index: int) -> str:
    schema = fit.schema
    if encoded_index >= len(schema.columns):
        return ""
    notes = []
    if any(point_masses.column_index == encoded_index and point_masses.values for point_masses in schema.point_masses):
        notes.append("excluding point masses")
    if np.isfinite(schema.detection_limits[encoded_index]):
        notes.append(f"censored below {schema.detection_limits[encoded_index]:g}")
    return "; ".join(notes)
