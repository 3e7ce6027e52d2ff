"""The Normal-InverseGamma model of one class in one column, as pure functions that broadcast.

σ² ~ InverseGamma(ν/2, ν s²/2)        μ ~ Normal(c, σ τ)        x ~ Normal(μ, σ)
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesnb.priors.belief import TAIL, Range
from bayesnb.priors.hyperpriors import Tensor
from bayesnb.utils.arrays import Floats, Ints


class Statistics(NamedTuple):
    """Sufficient statistics on the standardised scale. Each field is (class, column)."""

    counts: Floats
    mean: Floats
    sum_of_squares: Floats

    def select_columns(self, columns: slice | Ints) -> Statistics:
        return Statistics(*(statistic[:, columns] for statistic in self))


class NormalInverseGamma(NamedTuple):
    """The parameters of a conjugate prior or posterior."""

    centre: Tensor  # c
    mean_variance: Tensor  # τ², in units of σ²
    degrees_of_freedom: Tensor  # ν
    sum_of_squares: Tensor  # ν s²

    def compute_posterior(self, count: Tensor, mean: Tensor, sum_of_squares: Tensor) -> NormalInverseGamma:
        """Compute the posterior given `count` values with this mean and sum of squared deviations."""
        offset, shrinkage = mean - self.centre, 1 / (1 + count * self.mean_variance)
        return NormalInverseGamma(
            mean - offset * shrinkage,
            self.mean_variance * shrinkage,
            self.degrees_of_freedom + count,
            self.sum_of_squares + sum_of_squares + count * offset**2 * shrinkage,
        )

    def draw_parameters(self, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw μ and σ, each with the given shape."""
        chi_squared = np.maximum(2 * rng.standard_gamma(self.degrees_of_freedom / 2, shape), 1e-30)
        sd = np.sqrt(self.sum_of_squares / chi_squared)
        return self.centre + sd * np.sqrt(self.mean_variance) * rng.standard_normal(shape), sd


class StudentTPredictive(NamedTuple):
    """The posterior predictive: ln p(x) = log_constant - exponent × ln(1 + inverse_squared_width × (x - centre)²)."""

    centre: Floats
    inverse_squared_width: Floats
    exponent: Floats
    log_constant: Floats

    @classmethod
    def from_posterior(cls, posterior: NormalInverseGamma, log_gamma_ratio: Floats) -> StudentTPredictive:
        """Build the predictive. `log_gamma_ratio` is `compute_log_gamma_ratio(posterior.degrees_of_freedom)`."""
        inverse_squared_width = 1 / (posterior.sum_of_squares * (1 + posterior.mean_variance))
        log_constant = log_gamma_ratio + 0.5 * np.log(inverse_squared_width / np.pi)
        return cls(posterior.centre, inverse_squared_width, (posterior.degrees_of_freedom + 1) / 2, log_constant)

    def compute_log_density(self, values: Floats) -> Floats:
        result = values - self.centre
        result *= result
        result *= self.inverse_squared_width
        result += 1
        np.log(result, out=result)
        result *= self.exponent
        return np.subtract(self.log_constant, result, out=result)


def compute_log_gamma_ratio(degrees_of_freedom: Floats) -> Floats:
    """Compute ln Γ((ν + 1) / 2) - ln Γ(ν / 2)."""
    return special.gammaln((degrees_of_freedom + 1) / 2) - special.gammaln(degrees_of_freedom / 2)


def compute_chi_squared_interval(degrees_of_freedom: float, tail_probability: float) -> Floats:
    """Compute the chi-squared quantiles at `tail_probability` and 1 - `tail_probability`."""
    return special.chdtri(degrees_of_freedom, [1 - tail_probability, tail_probability])


def solve_variance_prior(sd_range: Range) -> tuple[float, float]:
    """Solve for the ν and ν s² that make `sd_range` the central 90% prior interval of σ."""
    from scipy.optimize import brentq  # slow to import, and not needed for prediction

    def compute_width_error(log_df: float) -> float:
        low, high = compute_chi_squared_interval(np.exp(log_df), TAIL)
        return np.log(high / low) / 2 - np.log(sd_range[1] / sd_range[0])

    min_log_df, max_log_df = -3.0, 20.0
    if compute_width_error(min_log_df) < 0 or compute_width_error(max_log_df) > 0:
        degrees_of_freedom = np.exp(min_log_df if compute_width_error(min_log_df) < 0 else max_log_df)
    else:
        degrees_of_freedom = np.exp(brentq(compute_width_error, min_log_df, max_log_df))
    return degrees_of_freedom, sd_range[0] ** 2 * compute_chi_squared_interval(degrees_of_freedom, TAIL)[1]


def solve_mean_prior(mean_range: Range, degrees_of_freedom: float, sum_of_squares: float) -> NormalInverseGamma:
    """Solve for the prior that makes `mean_range` the central 90% interval of μ's Student-t marginal."""
    scale = (mean_range[1] - mean_range[0]) / 2 / special.stdtrit(degrees_of_freedom, 1 - TAIL)
    return NormalInverseGamma(
        (mean_range[0] + mean_range[1]) / 2,
        scale**2 * degrees_of_freedom / sum_of_squares,
        degrees_of_freedom,
        sum_of_squares,
    )
