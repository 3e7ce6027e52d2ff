"""Hyperpriors as data, so that one definition serves both PyMC models, the sampler's output and prior draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from bayesnb.utils.parallel import fill_chunks

type Tensor = Any  # a PyTensor variable, or a NumPy array in its place
type Tensors = Mapping[str, Tensor]
type InitialEstimate = tuple[Tensor, Tensor]  # an initial estimate from the data, and its precision
MAX_DRAW = 1e18  # effectively infinite, while its square still fits a float32


@dataclass(frozen=True)
class Hyperprior:
    """A Normal or LogNormal prior. `mu` and `sigma` are numbers, or the names of earlier hyperparameters."""

    name: str
    mu: float | str
    sigma: float | str
    log: bool = True
    per_column: bool = True
    is_scalable: bool = True  # whether `prior_scale` applies to it
    # from the parent hyperparameters and the data
    compute_estimate: Callable[[Tensors, Tensors], InitialEstimate] | None = None

    @property
    def is_learned(self) -> bool:
        return isinstance(self.mu, str)

    def get_parameters(self, parent_values: Tensors, prior_scale: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Normal's mean and sd. `prior_scale` multiplies the sd of top-level priors."""
        mu = parent_values[self.mu] if isinstance(self.mu, str) else self.mu
        if isinstance(self.sigma, str):
            return mu, parent_values[self.sigma]
        return mu, self.sigma * prior_scale if self.is_scalable else self.sigma

    def __str__(self) -> str:
        return f"{self.name} ~ {'LogNormal' if self.log else 'Normal'}({self.mu}, {self.sigma})"


@dataclass(frozen=True)
class Marginal:
    """The target of the collapsed sampler: hyperpriors, and the marginal likelihood given them."""

    hyperpriors: tuple[Hyperprior, ...]
    log_likelihood: Callable[[Tensors, Tensors], Tensor]  # of the hyperparameters and the data
    data: Tensors  # numbers, vectors, and (class, column) matrices
    column_count: int

    @property
    def size(self) -> int:
        return count_parameters(self.hyperpriors, self.column_count)


def compute_log_gamma(value: Tensor) -> Tensor:
    """Compute ln Γ to 1e-8. With its gradient it costs two logarithms, far less than PyTensor's.

    Γ(x) = Γ(x + 5) / (x (x + 1) … (x + 4)), and from 5 up, three terms of Stirling's series are enough.
    """
    shifted = value + 5
    inverse = 1 / shifted
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    stirling = (shifted - 0.5) * np.log(shifted) - shifted + np.log(2 * np.pi) / 2 + series
    return stirling - np.log(value * (value + 1) * (value + 2) * (value + 3) * (value + 4))


def build_upper_barrier(limit: float, *values: Tensor) -> Tensor:
    """Return a log density term: 0, or -inf if any of the values reaches the limit.

    At extreme values, rounding error in a marginal likelihood outweighs the prior and can trap a chain.
    """
    import pytensor.tensor as pt

    return pt.switch(pt.max([value.max() for value in values]) < limit, 0, -np.inf)


def reparameterise_normal(mu: Tensor, sigma: Tensor, initial_estimate: InitialEstimate | None) -> tuple[Tensor, Tensor]:
    """Return the shift and scale that approximately standardise a Normal(mu, sigma) variable's posterior.

    An estimate of zero precision gives the non-centred parameterisation, and a precise one the centred.
    A poor estimate slows NUTS down, but cannot change the posterior.
    """
    if initial_estimate is None:
        return mu, sigma
    estimate, precision = initial_estimate
    variance = 1 / (1 / sigma**2 + precision)
    return mu + variance * precision * (estimate - mu), variance**0.5


def reparameterise_log_gamma(shape: Tensor, rate: Tensor, data_increment: InitialEstimate) -> tuple[Tensor, Tensor]:
    """Return the same for ln Gamma(shape, rate), whose shape and rate grow by about `data_increment`."""
    return np.log((shape + data_increment[0]) / (rate + data_increment[1])), (shape + data_increment[0]) ** -0.5


def standardise_value(value: Tensor, transform: tuple[Tensor, Tensor]) -> Tensor:
    """Invert an affine reparameterisation: return the raw value that it maps to `value`."""
    shift, scale = transform
    return (value - shift) / scale


def add_reparameterised_normal(
    name: str, mu: Tensor, sigma: Tensor, initial_estimate: InitialEstimate | None, **shape: Any
) -> Tensor:
    """Add a Normal(mu, sigma) variable to the current PyMC model, reparameterised as `name_raw`."""
    import pymc as pm

    shift, scale = reparameterise_normal(mu, sigma, initial_estimate)
    raw = (0, 1) if initial_estimate is None else ((mu - shift) / scale, sigma / scale)
    return shift + scale * pm.Normal(f"{name}_raw", *raw, **shape)


def add_reparameterised_log_gamma(
    name: str, shape: Tensor, rate: Tensor, data_increment: InitialEstimate, dims: tuple[str, ...]
) -> Tensor:
    """Add the log of a Gamma(shape, rate) variable to the current PyMC model, reparameterised as `name_raw`.

    `data_increment` approximates the conjugate update of the shape and rate, and sets the reparameterisation.
    """
    import pymc as pm
    import pytensor.tensor as pt

    def build_raw(shape: Tensor, rate: Tensor, shift: Tensor, scale: Tensor, size: Tensor) -> Tensor:
        return (pt.log(pm.Gamma.dist(shape, rate, size=size)) - shift) / scale

    def compute_logp(value: Tensor, shape: Tensor, rate: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        log = shift + scale * value + pt.log(rate)
        return shape * log - pt.exp(log) - pt.gammaln(shape) + pt.log(scale)

    def get_support_point(variable: Tensor, *_: Tensor) -> Tensor:
        return pt.zeros(variable.shape)

    shift, scale = reparameterise_log_gamma(shape, rate, data_increment)
    transform = (shape, rate, shift, scale)
    return shift + scale * pm.CustomDist(
        f"{name}_raw", *transform, dist=build_raw, logp=compute_logp, support_point=get_support_point, dims=dims
    )


def add_hyperpriors(priors: tuple[Hyperprior, ...], data: Tensors, **column_shape: Any) -> dict[str, Tensor]:
    """Add the hyperparameters to the current PyMC model."""
    import pymc as pm

    hyper: dict[str, Tensor] = {}
    for prior in priors:
        initial_estimate = prior.compute_estimate(hyper, data) if prior.compute_estimate else None
        shape = column_shape if prior.per_column else {}
        value = add_reparameterised_normal(
            prior.name, *prior.get_parameters(hyper, data["width"]), initial_estimate, **shape
        )
        hyper[prior.name] = pm.math.exp(value) if prior.log else value
    return hyper


def transform_raw_draws(
    priors: tuple[Hyperprior, ...], raw: Tensor, data: Tensors, uses_estimates: bool = True
) -> dict[str, Tensor]:
    """Compute hyperparameter draws from their raw values, which are (draw, parameter) in the priors' order.

    Results are (draw,) or (column, draw). Without estimates, standard normal raw values give prior draws.
    """
    shared_count = sum(not prior.per_column for prior in priors)
    column_count = (raw.shape[1] - shared_count) // max(len(priors) - shared_count, 1)
    values = np.empty(raw.shape[::-1], np.float32)
    sizes = [column_count if prior.per_column else 1 for prior in priors]
    spans = [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]

    def fill_chunk(draws: slice) -> None:
        hyper: dict[str, Tensor] = {}
        for prior, span in zip(priors, spans, strict=True):
            initial_estimate = (
                prior.compute_estimate(hyper, data) if prior.compute_estimate and uses_estimates else None
            )
            shift, scale = reparameterise_normal(*prior.get_parameters(hyper, data["width"]), initial_estimate)
            value = shift + scale * raw[draws, span]
            hyper[prior.name] = np.exp(value) if prior.log else value
            values[span, draws] = np.minimum(hyper[prior.name].T, MAX_DRAW)

    fill_chunks(fill_chunk, len(raw), 2 * raw.shape[1], min_chunk_size=16)
    return {
        prior.name: values[span if prior.per_column else span.start] for prior, span in zip(priors, spans, strict=True)
    }


def recover_raw_draws(priors: tuple[Hyperprior, ...], draws: Tensors, data: Tensors) -> dict[str, Tensor]:
    """Invert `transform_raw_draws`, by hyperparameter."""
    hyper = {prior.name: np.atleast_2d(draws[prior.name]).T.astype(float) for prior in priors}
    raw = {}
    for prior in priors:
        transform = reparameterise_normal(
            *prior.get_parameters(hyper, data["width"]),
            prior.compute_estimate(hyper, data) if prior.compute_estimate else None,
        )
        value = np.log(hyper[prior.name]) if prior.log else hyper[prior.name]
        raw[prior.name] = standardise_value(value, transform).T.reshape(draws[prior.name].shape)
    return raw


def count_parameters(priors: tuple[Hyperprior, ...], column_count: int) -> int:
    return sum(column_count if prior.per_column else 1 for prior in priors)


def compute_log_priors(priors: tuple[Hyperprior, ...], hyper: Tensors, prior_scale: float) -> dict[str, Tensor]:
    """Return each hyperparameter's log prior density at its draws."""
    densities = {}
    for prior in priors:
        mu, sigma = prior.get_parameters(hyper, prior_scale)
        value = np.log(hyper[prior.name]) if prior.log else hyper[prior.name]
        normal = -0.5 * ((value - mu) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
        densities[prior.name] = normal - value if prior.log else normal
    return densities
