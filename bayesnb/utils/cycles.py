"""Arrays whose last axis holds one period of a periodic sequence of draws."""

import numpy as np

from bayesnb.utils.arrays import Floats


def cycle_draws(values: Floats, target_count: int) -> Floats:
    """Repeat the last axis of `values` cyclically to the length `target_count`."""
    if values.shape[-1] >= target_count:
        return values[..., :target_count]
    repeats = values[..., None, :].repeat(-(-target_count // values.shape[-1]), axis=-2)
    return repeats.reshape(*values.shape[:-1], repeats.shape[-2] * repeats.shape[-1])[..., :target_count]


def append_negation(deviations: Floats, draw_count: int) -> Floats:
    """Return the period d, -d, whose mean is exactly 0, or its first `draw_count` draws."""
    if draw_count <= deviations.shape[-1]:
        return deviations[..., :draw_count]
    return np.concatenate([deviations, -deviations[..., : draw_count - deviations.shape[-1]]], axis=-1)


def repeat_antithetic(deviations: Floats, draw_count: int) -> Floats:
    """Extend the last axis of `deviations` to `draw_count` as d, -d, d, ..."""
    return cycle_draws(append_negation(deviations, draw_count), draw_count)


def add_cycle(total: Floats, cycle: Floats, weights: Floats | None = None) -> None:
    """Add the repetitions of `cycle`, times `weights`, to `total` in place, without materialising the repetitions."""
    if total.shape[-1] % cycle.shape[-1]:
        cycle = cycle_draws(cycle, total.shape[-1])
    periods = total.reshape(*total.shape[:-1], total.shape[-1] // cycle.shape[-1], cycle.shape[-1], copy=False)
    terms = cycle[..., None, :]
    periods += terms if weights is None else terms * weights.reshape(*weights.shape[:-1], *periods.shape[-2:])


def sum_cycles(cycles: list[Floats], draw_count: int) -> Floats:
    """Return a period of the sum of `cycles`, or its first `draw_count` draws. May overwrite the longest."""
    total, *rest = sorted(cycles, key=lambda cycle: -cycle.shape[-1])
    if any(total.shape[-1] % cycle.shape[-1] for cycle in rest):
        total = cycle_draws(total, draw_count)
    for cycle in rest:
        add_cycle(total, cycle)
    return total
