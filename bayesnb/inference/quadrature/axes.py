"""Tensor-product interpolation of smooth functions from their values at a few nodes on each axis."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from bayesnb.priors.hyperpriors import Tensor
from bayesnb.utils.arrays import Floats


@dataclass(frozen=True)
class Axis:
    """An interval of x, interpolated by a polynomial through `size` Chebyshev nodes."""

    low: float
    high: float
    size: int

    def warp_values(self, x: Tensor) -> Tensor:
        """Map x to the variable in which the function is approximated by a polynomial."""
        return x

    def unwarp_values(self, warped: Floats) -> Floats:
        return warped

    @property
    def warped_bounds(self) -> Floats:
        return self.warp_values(np.array([self.low, self.high]))

    @property
    def nodes(self) -> Floats:
        """The (node,) values of x at which to evaluate the function, in ascending order."""
        start, stop = self.warped_bounds
        return self.unwarp_values(start + (stop - start) * (chebyshev.chebpts1(self.size) + 1) / 2)

    @property
    def coefficient_matrix(self) -> Floats:
        """The (degree, node) matrix that maps values at the nodes to Chebyshev coefficients."""
        return np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(self.size), self.size - 1))

    def evaluate_basis(self, x: Floats) -> Floats:
        """Return the (point, degree) Chebyshev polynomials at x, which is clipped to the interval."""
        start, stop = self.warped_bounds
        scaled = 2 * (self.warp_values(x) - start) / (stop - start) - 1
        return np.cos(np.arccos(scaled.clip(-1, 1))[:, None] * np.arange(self.size))

    def build_interpolation_matrix(self, x: Floats) -> Floats:
        """Return the (point, node) matrix that maps values at the nodes to values at x."""
        return self.evaluate_basis(x) @ self.coefficient_matrix


@dataclass(frozen=True)
class SaturatingAxis(Axis):
    """An axis for a function of ln(1 + row_count × exp(power × x)), which saturates at one end of the interval."""

    row_count: float
    power: float

    def warp_values(self, x: Tensor) -> Tensor:
        return np.log1p(self.row_count * np.exp(self.power * x))

    def unwarp_values(self, warped: Floats) -> Floats:
        return np.log(np.expm1(warped) / self.row_count) / self.power


@dataclass(frozen=True)
class SplineAxis(SaturatingAxis):
    """An axis for a spline through equally spaced nodes. It needs more nodes, but an error at a node stays local."""

    @property
    def nodes(self) -> Floats:
        start, stop = self.warped_bounds
        return self.unwarp_values(np.linspace(start, stop, self.size))

    def build_interpolation_matrix(self, x: Floats) -> Floats:
        from scipy.interpolate import make_interp_spline  # slow to import, and prediction doesn't need it

        spline = make_interp_spline(self.warp_values(self.nodes), np.eye(self.size), k=5)
        return spline(self.warp_values(x.clip(self.low, self.high)))


def apply_axis_matrices(matrices: list[Floats], values: Floats) -> Floats:
    """Apply each (new, old) matrix to the corresponding axis of `values`."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, axes=(0, 1))  # the new axis goes last, so a full cycle restores the order
    return values
