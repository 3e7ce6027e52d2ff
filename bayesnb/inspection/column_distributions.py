"""The class-conditional distributions of a single column: densities, quadrature grids and likelihood ratios."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnb.export import approximate
from bayesnb.export.columns import get_supports
from bayesnb.families.input_families import Circular
from bayesnb.fitting.result import Fit
from bayesnb.inspection import grids, likelihood_ratios
from bayesnb.prediction import density, labelled
from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import InputError, build_unused_column_error, format_value, suggest_choice

TYPICAL_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])  # the default values of a numeric column's ratios


def compute_column_density(fit: Fit, column: str, values: Any, draw_count: int | None = None) -> xr.DataArray:
    """Return the (chain, draw, class, value) densities, from all draws or from one chain of at most `draw_count`."""
    posterior = (
        fit.posterior if draw_count is None else approximate.subsample_naive_posterior(fit.posterior, draw_count)
    )
    densities = density.evaluate_column_density(posterior, column, values)
    return labelled.label_draw_axes(densities, posterior.chains, "density", {"class": fit.classes, "value": values})


def build_column_grid(fit: Fit, moments: xr.Dataset, column: str, point_count: int = 60) -> pd.Series:
    """Return quadrature weights by value. Discrete values have a weight of 1; the rest follow the class densities."""
    support = _get_support(fit, column)
    if support == "words":
        raise InputError(
            f"Column {format_value(column)} is a word count of a multinomial, and has no distribution alone."
        )
    discrete_values = (
        fit.schema.discrete_values.get(column) or fit.schema.columns[fit.schema.get_column_index(column)].levels
    )
    discrete = pd.Series(1.0, list(discrete_values))
    if support == "levels":
        return discrete

    def compute_continuous_density(values: Floats) -> Floats:
        return _approximate_mean_density(fit, column, values) * ~np.isin(values, discrete.index)

    mean, sd = (np.median(moments[name].sel(feature=column), axis=(0, 1)) for name in ("mean", "sd"))
    is_integer, initial_grid = support == "counts", grids.build_initial_grid(mean, sd, support == "positive")
    if isinstance(family := fit.schema.columns[fit.schema.get_column_index(column)].input_family, Circular):
        # The density is periodic, so the grid must stay within one period.
        bounds = family.start, family.start + 0.9999 * family.period
        initial_grid = np.linspace(*bounds, point_count) if family.is_folded else np.unique(initial_grid.clip(*bounds))
    values = grids.refine_grid(compute_continuous_density, initial_grid, point_count, is_integer)
    continuous = pd.Series(grids.compute_grid_widths(values, is_integer), values).drop(discrete.index, errors="ignore")
    return pd.concat([continuous, discrete]).sort_index() if len(discrete) else continuous


def select_typical_values(fit: Fit, moments: xr.Dataset, column: str) -> list[Any]:
    """Return the column's levels, or five rounded quantiles with its point masses and its detection limit."""
    grid, support = build_column_grid(fit, moments, column), _get_support(fit, column)
    if support == "levels":
        return grid.index.tolist()
    point_masses = fit.schema.discrete_values.get(column, ())
    continuous = grid.drop(list(point_masses))
    mass = _approximate_mean_density(fit, column, continuous.index) * continuous.to_numpy()
    quantiles = grids.round_quantiles(continuous.index.to_numpy(), mass, TYPICAL_QUANTILES, support == "counts")
    limit = fit.schema.detection_limits[fit.schema.get_column_index(column)]
    if np.isnan(limit):
        return np.union1d(quantiles, point_masses).tolist()
    # Values below a detection limit are never recorded, so the censored value replaces them. The remaining values
    # become text too, since a file's column cannot hold both types.
    return [f"<{limit:.15g}", *(f"{value:.15g}" for value in np.union1d(quantiles[quantiles >= limit], point_masses))]


def tabulate_likelihood_ratios(fit: Fit, column: str, values: Any, prob: float) -> pd.DataFrame:
    """Return the one-versus-rest likelihood `ratio` and its interval, by value and class."""
    _get_support(fit, column)
    values = pd.Series(values).tolist()
    if not values or pd.isna(values).any():
        raise InputError("values must hold at least one value, and no missing value. Omit it to use typical values.")
    densities = density.evaluate_column_density(fit.posterior, column, values).swapaxes(0, 1)
    if (is_impossible := ~densities.any(axis=(1, 2))).any():
        value, spec = values[is_impossible.argmax()], fit.schema.columns[fit.schema.get_column_index(column)]
        remedy = suggest_choice(value, spec.levels) if spec.kind == "level" else "Give a value in its range."
        raise InputError(
            f"{format_value(value)} has probability 0 in every class of column {format_value(column)}. {remedy}"
        )
    proportions = np.exp(fit.posterior.log_proportion).mean(axis=1, dtype=float)
    summaries = likelihood_ratios.compute_one_vs_rest_ratios(densities, proportions, prob)
    index = pd.MultiIndex.from_product([values, fit.classes[fit.display_order]], names=["value", "class"])
    return pd.DataFrame(summaries[:, fit.display_order].reshape(-1, 3), index, ["ratio", "lower", "upper"])


def _get_support(fit: Fit, column: object) -> str:
    column_supports = get_supports(fit.schema)
    if not isinstance(column, str) or column not in column_supports:
        raise build_unused_column_error(column, column_supports)
    return column_supports[column]


def _approximate_mean_density(fit: Fit, column: str, values: Any) -> Floats:
    """Return the (value,) density, averaged over the classes and a subsample of the draws."""
    return compute_column_density(fit, column, values, approximate.SUBSAMPLE_DRAWS).to_numpy().mean(axis=(0, 1, 2))
