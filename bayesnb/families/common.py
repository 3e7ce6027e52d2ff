"""Array and PyMC helpers that several families share."""

from typing import Any

import numpy as np

from bayesnb.data.numbers import BELOW
from bayesnb.data.rows import Rows
from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.utils.arrays import Floats, Ints

MIN_RESOLUTION = 1e-6  # relative to a column's scale; smaller differences between values are floating-point error


def override_with_beliefs(belief_values: Floats, learned: Floats) -> Floats:
    """Return `belief_values`, (class, column), where it is not NaN, and the `learned` draws elsewhere."""
    is_free = np.isnan(belief_values[..., None])
    return np.asarray(learned, dtype=float) if is_free.all() else np.where(is_free, learned, belief_values[..., None])


def zero_missing_values(log_densities: Floats, values: Floats) -> Floats:
    """Set `log_densities`, (class, row, column, draw), to 0 in place where `values` is missing, and return it."""
    log_densities[:, np.isnan(values)] = 0
    return log_densities


def set_elements(array: Tensor, indices: Any, value: Tensor) -> Tensor:
    """Set `array[indices] = value` for a NumPy array or a PyTensor variable, and return the result."""
    if not isinstance(array, np.ndarray):
        return array[indices].set(value)
    array[indices] = value
    return array


def estimate_resolution(values: Floats) -> Floats:
    """Return the smallest difference between values, (column,), ignoring floating-point error; 0 if there is none."""
    differences = np.diff(np.sort(values, axis=0), axis=0)
    tolerance = MIN_RESOLUTION * np.nansum(differences, axis=0) / max(len(differences), 1)
    min_difference = np.min(differences, axis=0, where=differences > tolerance, initial=np.inf)
    return np.where(np.isfinite(min_difference), min_difference, 0)


def find_uncensored_values(rows: Rows) -> tuple[Any, Ints, Ints, Floats]:
    """Return the indices, class indices, column indices and weights of the non-missing, uncensored values."""
    indices = np.nonzero(~np.isnan(rows.uncensored_values))
    return indices, rows.labels[indices[0]], indices[1], rows.weights[indices[0]]


def add_observed(name: str, distribution: Any, parameters: Tensors, observed: Any, weights: Floats) -> None:
    """Add an observed variable to the active PyMC model. Each weight multiplies the log density of its value."""
    import pymc as pm

    distribution(name, **parameters, observed=observed)
    if (weights != 1).any():
        pm.Potential(f"{name}_copies", ((weights - 1) * pm.logp(distribution.dist(**parameters), observed)).sum())


def add_censored(
    name: str, distribution: Any, parameters: Tensors, limits: Floats, directions: Ints, weights: Floats
) -> None:
    """Add censored values to the active PyMC model. The likelihood of each is the tail probability beyond its limit."""
    import pymc as pm

    variable = distribution.dist(**parameters)
    log_tails = pm.math.where(directions == BELOW, pm.logcdf(variable, limits), pm.logccdf(variable, limits))
    pm.Potential(f"{name}_censored", (weights * log_tails).sum())
