"""Polynomial approximation of a smooth log likelihood of three parameters, on a box that contains their posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesnb.inference.quadrature.axes import Axis, apply_axis_matrices
from bayesnb.utils.arrays import Floats

LOG_DENSITY_RANGE = 12.0  # nats below the mode; a box that covers this range excludes about 1 draw in 10⁵
TOLERANCE = 0.03  # nats; an error with this sd shifts a posterior mean by at most 0.03 posterior sds
MAX_SEARCH_ERROR = 1.0  # nats; with a smaller error, the polynomial still locates the posterior
MIN_SUPPORT_FRACTION = 0.6  # of the length of each axis
GRID_SIZE = 40
MAX_NODES = 60
MAX_ITERATIONS = 30

type Box = tuple[Axis, ...]
type GridFunction = Callable[..., Floats]  # maps each parameter's values to results on their product grid


@dataclass(frozen=True)
class PolynomialSurface:
    box: Box
    coefficients: Floats  # one axis for each parameter's degree
    log_prior: GridFunction

    @classmethod
    def from_node_values(cls, box: Box, values: Floats, log_prior: GridFunction) -> PolynomialSurface:
        """Return the polynomial that interpolates `values` at the box's nodes."""
        return cls(
            box, apply_axis_matrices([axis.coefficient_matrix for axis in box], values - values.max()), log_prior
        )

    @cached_property
    def grid(self) -> list[Floats]:
        return [np.linspace(axis.low, axis.high, GRID_SIZE) for axis in self.box]

    @cached_property
    def _bases(self) -> list[Floats]:
        return [axis.evaluate_basis(points) for axis, points in zip(self.box, self.grid, strict=True)]

    @cached_property
    def log_posterior(self) -> Floats:
        """The unnormalised log posterior on `grid`."""
        return apply_axis_matrices(self._bases, self.coefficients) + self.log_prior(*self.grid)

    @cached_property
    def grid_probabilities(self) -> Floats:
        return special.softmax(self.log_posterior)

    def compute_posterior_sd(self, coefficients: Floats) -> float:
        """Compute the posterior standard deviation of the polynomial with these `coefficients` on the same box."""
        values = apply_axis_matrices(self._bases, coefficients)
        return float(
            np.sqrt(np.vdot(self.grid_probabilities, (values - np.vdot(self.grid_probabilities, values)) ** 2))
        )

    def estimate_error(self, axis_index: int) -> float:
        """Return the posterior sd of an axis's highest-degree terms, which exceeds the truncation error."""
        leading_terms, size = np.zeros(self.coefficients.shape), self.box[axis_index].size
        leading_degrees = slice(size - 1 - size // 10, size)
        leading_terms.swapaxes(0, axis_index)[leading_degrees] = self.coefficients.swapaxes(0, axis_index)[
            leading_degrees
        ]
        return self.compute_posterior_sd(leading_terms)

    @cached_property
    def support(self) -> Box:
        """An adjusted box: narrower where the posterior is negligible, and wider where it is truncated."""
        if max(self.estimate_error(1), self.estimate_error(2)) < MAX_SEARCH_ERROR:
            return _adjust_box(self.box, self.grid, self.log_posterior)
        # On a box that is far too wide, the polynomial is accurate only at the nodes. The first parameter has too few
        # nodes to search, but is smooth enough on any box.
        points = [self.grid[0], self.box[1].nodes, self.box[2].nodes]
        bases = [axis.evaluate_basis(axis_points) for axis, axis_points in zip(self.box, points, strict=True)]
        return _adjust_box(self.box, points, apply_axis_matrices(bases, self.coefficients) + self.log_prior(*points))

    @property
    def is_box_adequate(self) -> bool:
        return all(
            old.low <= new.low
            and new.high <= old.high
            and new.high - new.low > MIN_SUPPORT_FRACTION * (old.high - old.low)
            for old, new in zip(self.box, self.support, strict=True)
        )


def fit_surface(
    log_likelihood: GridFunction, log_prior: GridFunction, box: Box, tolerance: float = TOLERANCE
) -> PolynomialSurface | None:
    """Adjust `box` to the posterior's support, then add nodes until the polynomial's error is within `tolerance`.

    Return None if the likelihood is not finite, or if MAX_NODES or MAX_ITERATIONS is exceeded.
    """
    for _ in range(MAX_ITERATIONS):
        values = log_likelihood(*(axis.nodes for axis in box))
        if not np.isfinite(values).all():
            return None
        surface = PolynomialSurface.from_node_values(box, values, log_prior)
        if not surface.is_box_adequate:
            box = surface.support
            continue
        box = tuple(
            replace(axis, size=axis.size * 3 // 2) if surface.estimate_error(axis_index) > tolerance else axis
            for axis_index, axis in enumerate(box)
        )
        if box == surface.box:
            return surface
        if max(axis.size for axis in box) > MAX_NODES:
            return None
    return None


def _adjust_box(box: Box, points: list[Floats], log_posterior: Floats) -> Box:
    """Return the box that extends from the high-density points to their first low-density neighbours."""
    log_drops = log_posterior.max() - log_posterior
    axes = []
    for axis_index, (axis, axis_points) in enumerate(zip(box, points, strict=True)):
        min_log_drop = np.moveaxis(log_drops, axis_index, 0).reshape(len(axis_points), -1).min(axis=1)
        # The thresholds for shrinking and for growing differ, so that a bound can't oscillate.
        length, is_truncated = axis.high - axis.low, min_log_drop[[0, -1]] < LOG_DENSITY_RANGE - 2
        if is_truncated.any():
            low, high = [axis.low, axis.high] + np.array([-1, 1]) * is_truncated * length / 2
        else:
            support_indices = np.flatnonzero(min_log_drop < LOG_DENSITY_RANGE + 1)
            low, high = np.concatenate([[axis.low], axis_points, [axis.high]])[
                [support_indices[0], support_indices[-1] + 2]
            ]
            # A coarse grid can miss most of a thin ridge, so the box shrinks gradually.
            padding = max(length / 4 - (high - low), 0) / 2
            low, high = low - padding, high + padding
        axes.append(replace(axis, low=low, high=high))
    return tuple(axes)
