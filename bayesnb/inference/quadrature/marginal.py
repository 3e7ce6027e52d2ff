"""Inference for many Gaussian columns, at a cost that is linear in their number.

The shared hyperparameters are the degrees of freedom ν of the variance prior, and the location a and log sd b of the
prior on the between-class scale τ. Given those, the columns are independent. Each column's τ, c and s are therefore
integrated out by quadrature, and the total log likelihood is approximated by a polynomial, on which NUTS samples ν, a
and b. The per-column hyperparameters are then drawn conditionally on those draws.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bayesnb.families.gaussian.conjugate import Statistics
from bayesnb.families.gaussian.hierarchy import build_gaussian_hyperpriors
from bayesnb.families.protocols import Draws, SupportsQuadrature
from bayesnb.inference.quadrature.axes import Axis
from bayesnb.inference.quadrature.conditional import Conditional
from bayesnb.inference.quadrature.likelihood_table import (
    TEMPORARY_ARRAY_COUNT,
    LikelihoodTable,
    build_df_axis,
    build_scale_axis,
    compute_mean_count,
    estimate_between_class_scale,
)
from bayesnb.inference.quadrature.surface import Box, GridFunction, PolynomialSurface, fit_surface
from bayesnb.priors.hyperpriors import Hyperprior, InitialEstimate, Marginal, Tensor, Tensors
from bayesnb.utils.arrays import Floats, Ints, round_to_float32
from bayesnb.utils.parallel import fill_chunks

MIN_QUADRATURE_COLUMNS = 40  # with fewer, joint NUTS on all the hyperparameters is as fast
MAX_JOINT_NUTS_COLUMNS = 2_000  # with more, joint NUTS takes minutes and many GB
PILOT_COLUMN_COUNT = 64
PILOT_DF_NODES = 9
INITIAL_DF_NODES, INITIAL_NODES = 5, 12  # for ν, and for b and a; nodes are added as required
TABLE_TOLERANCE = 0.05  # in posterior standard deviations; an upper bound, since the columns' errors partly cancel
SHARED_HYPERPRIORS = tuple(
    prior for prior in build_gaussian_hyperpriors("") if not prior.per_column
)  # ν, b and a, in that order


@dataclass(frozen=True)
class Resolution:
    """The numerical resolution of a likelihood table."""

    quadrature_nodes: int  # for each of c and ln s
    df_nodes: int
    scale_node_density: float  # nodes per unit of ln(1 + n τ²)


# Each is checked against the next. With fewer rows, c and ln s are less normal, and need a finer resolution.
RESOLUTIONS = (
    Resolution(3, 6, 1.3),
    Resolution(5, 7, 1.6),
    Resolution(8, 9, 2.0),
    Resolution(13, 11, 2.5),
    Resolution(21, 14, 3.0),
    Resolution(34, 18, 3.8),
)
PILOT_RESOLUTION = Resolution(2, 20, 1.3)
# Errors in per-column draws don't accumulate over the columns, so a fixed resolution suffices.
DRAW_QUADRATURE_NODES, DRAW_NODE_DENSITY, DF_NODE_SPACING = 5, 2.0, 0.25
MAX_SINGLE_PRECISION_DF = 1e4  # Σ (ν + n), at which rounding error in a log density is about 0.005


def build_shared_marginal(statistics: Statistics, prior_scale: float) -> Marginal | None:
    """Return the marginal model of ν, b and a, or None if there are few columns or the quadrature is inaccurate."""
    column_count = statistics.counts.shape[1]
    if column_count < MIN_QUADRATURE_COLUMNS:
        return None
    statistics = Statistics(*map(round_to_float32, statistics))
    if (surface := _fit_shared_surface(statistics, prior_scale)) is None:
        return None
    data = {
        "coefficients": surface.coefficients.ravel(),
        "sizes": np.array(surface.coefficients.shape, dtype=float),
        "ends": np.concatenate([axis.warped_bounds for axis in surface.box]),
        "rows": np.array(compute_mean_count(statistics)),
        "width": np.array(prior_scale),
    }
    return Marginal(
        REPARAMETERISED_HYPERPRIORS,
        _evaluate_polynomial,
        data | _compute_initial_estimates(surface, prior_scale),
        column_count,
    )


def draw_column_parameters(
    block: SupportsQuadrature, shared_draws: Draws, column_indices: Ints, rng: np.random.Generator
) -> Draws:
    """Draw the hyperparameters and class parameters of the given columns, once for each of `shared_draws`."""
    hyper = draw_column_hyperparameters(
        block.hierarchy_statistics, block.prior_scale, shared_draws, column_indices, rng
    )
    return hyper | block.select_columns(column_indices).draw_class_parameters(shared_draws | hyper, rng)


def draw_column_hyperparameters(
    statistics: Statistics, prior_scale: float, shared_draws: Tensors, column_indices: Ints, rng: np.random.Generator
) -> dict[str, Floats]:
    """Draw the (column, draw) hyperparameters of the columns `column_indices`, given each of `shared_draws`."""
    statistics = Statistics(*map(round_to_float32, statistics.select_columns(column_indices)))
    prior_df, log_sd, location = (shared_draws[prior.name].astype(float) for prior in SHARED_HYPERPRIORS)
    df_axis = _choose_df_axis(statistics, np.log(prior_df))
    scale_axis = build_scale_axis(statistics, DRAW_NODE_DENSITY)
    table = LikelihoodTable.from_statistics(statistics, prior_scale, df_axis, scale_axis, DRAW_QUADRATURE_NODES)
    nearest_node = np.abs(df_axis.warp_values(np.log(prior_df))[:, None] - df_axis.warp_values(df_axis.nodes)).argmin(
        axis=1
    )
    samplers = {
        node: table.create_sampler(node, log_sd[nearest_node == node], location[nearest_node == node])
        for node in set(nearest_node)
    }
    typical_scale, between_class_scale, centre = np.empty((3, len(column_indices), len(prior_df)), np.float32)
    seed = int(rng.integers(2**63))
    total_df = statistics.counts.sum(axis=0).max() + table.class_count * np.quantile(prior_df, 0.99)
    dtype: type = np.float32 if total_df < MAX_SINGLE_PRECISION_DF else np.float64

    def draw_chunk(chunk: slice) -> None:
        chunk_rng = np.random.default_rng([seed, column_indices[chunk.start]])
        for node, sampler in samplers.items():
            between_class_scale[chunk, nearest_node == node] = sampler.draw_scales(chunk, chunk_rng)
        conditional = Conditional(
            Statistics(*(values.astype(dtype) for values in statistics.select_columns(chunk))),
            prior_scale,
            prior_df.astype(dtype),
            between_class_scale[chunk].astype(dtype),
        )
        centre[chunk], typical_scale[chunk] = conditional.draw_parameters(chunk_rng)

    fill_chunks(draw_chunk, len(column_indices), TEMPORARY_ARRAY_COUNT * table.class_count * len(prior_df))
    return {"typical_spread": typical_scale, "separation": between_class_scale, "centre": centre}


def _choose_df_axis(statistics: Statistics, log_df: Floats) -> Axis:
    """Choose enough nodes of ν that the nearest approximates τ's likelihood at each draw. One node often suffices."""
    low, high = np.quantile(log_df, [0.02, 0.98])
    axis = build_df_axis(statistics, low - 1e-3, high + 1e-3, size=1)
    return replace(axis, size=1 + int(np.ptp(axis.warped_bounds) / DF_NODE_SPACING))


def _fit_shared_surface(statistics: Statistics, prior_scale: float) -> PolynomialSurface | None:
    """Locate ν and choose the resolution on a pilot subset of the columns, then fit the surface to all columns."""
    column_count, log_prior = statistics.counts.shape[1], _build_log_prior(prior_scale)
    column_order = estimate_between_class_scale(statistics).argsort(kind="stable")
    pilot_statistics = statistics.select_columns(
        column_order[np.linspace(0, column_count - 1, min(PILOT_COLUMN_COUNT, column_count)).astype(int)]
    )

    prior_box = _build_prior_box(statistics, prior_scale)
    pilot_surface = fit_surface(
        _build_log_likelihood(pilot_statistics, prior_scale, prior_box[0], PILOT_RESOLUTION),
        log_prior,
        prior_box,
        tolerance=np.inf,
    )
    if pilot_surface is None:
        return None
    df_axis, log_sd_axis, location_axis = pilot_surface.box
    resolution = _choose_resolution(
        pilot_statistics, prior_scale, (replace(df_axis, size=PILOT_DF_NODES), log_sd_axis, location_axis), column_count
    )
    if resolution is None:
        return None
    initial_box = (replace(df_axis, size=INITIAL_DF_NODES), log_sd_axis, location_axis)
    return fit_surface(_build_log_likelihood(statistics, prior_scale, df_axis, resolution), log_prior, initial_box)


def _choose_resolution(
    pilot_statistics: Statistics, prior_scale: float, box: Box, column_count: int
) -> Resolution | None:
    """Return the first resolution whose surface agrees with that of the next.

    If none does, a table with too many columns for joint NUTS uses an intermediate resolution. Its shared
    hyperparameters are so precise that an error of one posterior sd does not affect predictions.
    """
    nodes, log_prior = [axis.nodes for axis in box], _build_log_prior(prior_scale)
    surfaces = (
        PolynomialSurface.from_node_values(
            box, _build_log_likelihood(pilot_statistics, prior_scale, box[0], resolution)(*nodes), log_prior
        )
        for resolution in RESOLUTIONS
    )
    # The gradient's error is linear in the column count, but the posterior sd falls only with its square root.
    tolerance = TABLE_TOLERANCE * np.sqrt(pilot_statistics.counts.shape[1] / column_count)
    for resolution, (surface, finer_surface) in zip(RESOLUTIONS, pairwise(surfaces), strict=False):
        if finer_surface.compute_posterior_sd(finer_surface.coefficients - surface.coefficients) < tolerance:
            return resolution
    return RESOLUTIONS[3] if column_count > MAX_JOINT_NUTS_COLUMNS else None


def _build_log_likelihood(
    statistics: Statistics, prior_scale: float, df_axis: Axis, resolution: Resolution
) -> GridFunction:
    """Return the log likelihood as a function of ln ν, ln b and a. It extends its table when ν is out of range."""
    scale_axis = build_scale_axis(statistics, resolution.scale_node_density)

    def build_table(low: float, high: float) -> LikelihoodTable:
        axis = replace(df_axis, low=low, high=high, size=resolution.df_nodes)
        return LikelihoodTable.from_statistics(statistics, prior_scale, axis, scale_axis, resolution.quadrature_nodes)

    table = build_table(df_axis.low, df_axis.high)

    def compute_log_likelihood(log_df: Floats, log_log_sd: Floats, location: Floats) -> Floats:
        nonlocal table
        if log_df[0] < table.df_axis.low or log_df[-1] > table.df_axis.high:
            table = build_table(min(log_df[0], table.df_axis.low), max(log_df[-1], table.df_axis.high))
        return table.compute_log_likelihood(log_df, log_log_sd, location)

    return compute_log_likelihood


def _build_prior_box(statistics: Statistics, prior_scale: float) -> Box:
    """Build the initial search box, which contains nearly all of the prior mass."""
    df_bounds, log_sd_bounds, location_bounds = (
        (mu - 5.5 * sigma, mu + 5.5 * sigma) for mu, sigma in _get_prior_parameters(prior_scale)
    )
    return (
        build_df_axis(statistics, *df_bounds, PILOT_RESOLUTION.df_nodes),
        Axis(*log_sd_bounds, INITIAL_NODES),
        Axis(*location_bounds, INITIAL_NODES),
    )


def _get_prior_parameters(prior_scale: float) -> list[tuple[float, float]]:
    """Return the prior mean and standard deviation of ln ν, ln b and a."""
    return [prior.get_parameters({}, prior_scale) for prior in SHARED_HYPERPRIORS]


def _build_log_prior(prior_scale: float) -> GridFunction:
    def compute_log_prior(*points: Floats) -> Floats:
        pairs = zip(np.ix_(*points), _get_prior_parameters(prior_scale), strict=True)
        df_term, log_sd_term, location_term = (-0.5 * ((values - mu) / sigma) ** 2 for values, (mu, sigma) in pairs)
        return df_term + log_sd_term + location_term

    return compute_log_prior


def _evaluate_polynomial(hyperparameters: Tensors, data: Tensors) -> Tensor:
    """Evaluate the surface in PyTensor: Σ coefficient_ijk T_i(ν) T_j(b) T_k(a), with T_n(x) = cos(n arccos x)."""
    import pytensor.tensor as pt

    prior_df, log_sd, location = (hyperparameters[prior.name] for prior in SHARED_HYPERPRIORS)
    warped = (pt.log1p(data["rows"] / prior_df), pt.log(log_sd), location)
    total = data["coefficients"]
    for axis_index, value in enumerate(warped):
        lower, upper = data["ends"][2 * axis_index], data["ends"][2 * axis_index + 1]
        scaled = pt.clip(2 * (value - lower) / (upper - lower) - 1, -1 + 1e-9, 1 - 1e-9)
        size = data["sizes"][axis_index].astype("int64")
        basis = pt.cos(pt.arange(size) * pt.arccos(scaled))
        total = (basis[:, None] * total.reshape((size, -1))).sum(axis=0)
    return total.sum()


def _compute_initial_estimates(surface: PolynomialSurface, prior_scale: float) -> dict[str, Floats]:
    """Compute normal approximations of the likelihood of ln ν, of ln b, and of a given b, by moment matching."""
    log_df, log_log_sd, location = (grid.ravel() for grid in np.meshgrid(*surface.grid, indexing="ij"))
    points = np.array([log_df, log_log_sd, location, np.exp(log_log_sd)])
    probabilities = surface.grid_probabilities.ravel()
    mean, covariance = points @ probabilities, np.cov(points, aweights=probabilities, bias=True)

    # If most columns are uninformative, a and b are negatively correlated.
    slope = covariance[2, 3] / covariance[3, 3]
    mean = mean[:3] - [0, 0, slope * mean[3]]
    variance = covariance.diagonal()[:3] - [0, 0, slope * covariance[2, 3]]

    mu, sigma = np.array(_get_prior_parameters(prior_scale)).T
    precision = np.maximum(1 / np.maximum(variance, 1e-12) - sigma**-2, 1e-3)
    inverse_shrinkage = 1 + sigma**-2 / precision
    return {
        "estimate": mu + (mean - mu) * inverse_shrinkage,
        "precision": precision,
        "slope": np.array(slope * inverse_shrinkage[2]),
    }


def _get_df_estimate(_: Tensors, data: Tensors) -> InitialEstimate:
    return data["estimate"][0], data["precision"][0]


def _get_log_sd_estimate(_: Tensors, data: Tensors) -> InitialEstimate:
    return data["estimate"][1], data["precision"][1]


def _get_location_estimate(hyperparameters: Tensors, data: Tensors) -> InitialEstimate:
    return data["estimate"][2] + data["slope"] * hyperparameters["separation_variety"], data["precision"][2]


REPARAMETERISED_HYPERPRIORS: tuple[Hyperprior, ...] = tuple(
    replace(prior, compute_estimate=get_estimate)
    for prior, get_estimate in zip(
        SHARED_HYPERPRIORS, (_get_df_estimate, _get_log_sd_estimate, _get_location_estimate), strict=True
    )
)
