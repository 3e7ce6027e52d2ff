"""Skewed real values that are Gaussian within each class after a Yeo-Johnson transform.

With z the standardised value, the transform is ((1 + z)^λ - 1) / λ for z ≥ 0, and its reflection with power
2 - λ for z < 0. A power between 0 and 2 maps the real line onto itself, so the density integrates to 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnb.families.gaussian.family import Gaussian
from bayesnb.priors.hyperpriors import Tensor
from bayesnb.utils.arrays import Floats

POWERS = (0.5, 1.5, 0.01, 1.99)  # a finer grid gives no improvement on small datasets


@dataclass(frozen=True)
class Power(Gaussian):
    name = "power"
    auto_penalty = 2.0

    origin: Tensor = 0.0
    scale: Tensor = 1.0
    power: Tensor = 1.0

    @classmethod
    def create_variants(cls, centre: Floats, scale: Floats) -> tuple[Self, ...]:
        return tuple(cls(centre, scale, np.full(len(centre), power)) for power in POWERS)

    def _get_sign_and_power(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sign of each value, and the power that applies to values of that sign."""
        sign = (values >= 0) * 2.0 - 1
        return sign, 1 + sign * (self.power - 1)

    def transform(self, values: Tensor) -> Tensor:
        standardised = (values - self.origin) / self.scale
        sign, power = self._get_sign_and_power(standardised)
        return sign * ((1 + abs(standardised)) ** power - 1) / power

    def inverse_transform(self, transformed: Tensor) -> Tensor:
        sign, power = self._get_sign_and_power(transformed)
        return self.origin + self.scale * sign * ((1 + power * abs(transformed)) ** (1 / power) - 1)

    def compute_log_jacobian(self, values: Floats) -> Floats:
        standardised = (values - self.origin) / self.scale
        return (self._get_sign_and_power(standardised)[1] - 1) * np.log1p(np.abs(standardised)) - np.log(self.scale)

    def __str__(self) -> str:
        return f"power (λ = {self.power:g})"
