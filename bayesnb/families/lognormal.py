"""Positive values whose logarithm is Gaussian within each class."""

from dataclasses import dataclass

import numpy as np

from bayesnb.families.gaussian.family import Gaussian
from bayesnb.priors.hyperpriors import Tensor
from bayesnb.utils.arrays import Bools, Floats


@dataclass(frozen=True)
class Lognormal(Gaussian):
    name = "lognormal"
    support = "positive numbers"
    has_positive_mean = True
    auto_penalty = 2.0

    @staticmethod
    def is_outside_support(values: Floats) -> Bools:
        return values <= 0

    def transform(self, values: Tensor) -> Tensor:
        return np.log(values)

    def inverse_transform(self, transformed: Tensor) -> Tensor:
        return np.exp(transformed)

    def compute_log_jacobian(self, values: Floats) -> Floats:
        return -np.log(values)
