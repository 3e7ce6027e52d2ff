"""A heavy-tailed family: a Student-t with 4 degrees of freedom, with the Gaussian family's priors on its mean and sd.

The support is the real line. The priors are not conjugate, so these columns require the full sampler.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.families.base import Family
from bayesnb.families.gaussian.block import GaussianBlock
from bayesnb.families.gaussian.conjugate import compute_log_gamma_ratio
from bayesnb.families.gaussian.hierarchy import build_gaussian_hyperpriors
from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.utils.arrays import Floats, Ints

DEGREES_OF_FREEDOM = 4  # the usual robust choice; a small sample cannot estimate it
SCALE_PER_SD = np.sqrt((DEGREES_OF_FREEDOM - 2) / DEGREES_OF_FREEDOM)
MAX_ABS_FEATURE = 3  # in standard deviations over all the classes


@dataclass(frozen=True)
class StudentTBlock(GaussianBlock):
    name = "student_t"
    prefix = "student_t_"
    hyperpriors = build_gaussian_hyperpriors(prefix)
    is_conjugate = False

    @staticmethod
    def get_likelihood(mean: Tensor, sd: Tensor) -> tuple[Any, Tensors]:
        import pymc as pm

        return pm.StudentT, {"nu": DEGREES_OF_FREEDOM, "mu": mean, "sigma": sd * SCALE_PER_SD}

    @staticmethod
    def compute_residual_log_density(residuals: Floats) -> Floats:
        log_constant = compute_log_gamma_ratio(np.array(DEGREES_OF_FREEDOM)) - 0.5 * np.log(
            np.pi * (DEGREES_OF_FREEDOM - 2)
        )
        return log_constant - (DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(residuals**2 / (DEGREES_OF_FREEDOM - 2))

    @staticmethod
    def compute_residual_cdf(residuals: Floats) -> Floats:
        return special.stdtr(DEGREES_OF_FREEDOM, residuals / SCALE_PER_SD)

    @staticmethod
    def draw_residuals(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return SCALE_PER_SD * rng.standard_t(DEGREES_OF_FREEDOM, shape)

    def compute_features(self, rows: Rows) -> Floats:
        return super().compute_features(rows).clip(-MAX_ABS_FEATURE, MAX_ABS_FEATURE)

    def get_term_columns(self) -> Ints | None:
        return None


@dataclass(frozen=True)
class StudentT(Family):
    name = "student_t"
    block_type = StudentTBlock
    belief_fields = ("mean", "sd")
