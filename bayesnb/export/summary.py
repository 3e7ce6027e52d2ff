"""A posterior summary table in the layout of `arviz.summary`."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from bayesnb.export.parameters import build_global_dataset, build_posterior_dataset
from bayesnb.fitting.result import Fit
from bayesnb.inference.convergence import compute_rhat_and_ess
from bayesnb.utils.arrays import Floats, compute_central_interval
from bayesnb.utils.exceptions import InputError, format_value, suggest_choice
from bayesnb.utils.parallel import map_chunks

DEFAULT_VARIABLES = ("proportion", "mean", "sd", "probability", "source_used", "evidence_weight")
STACKING_VARIABLES = ("source_used", "evidence_weight")


def summarise_posterior(fit: Fit, var_names: str | Sequence[str] | None, prob: float) -> pd.DataFrame:
    """Compute the mean, sd, equal-tailed interval, bulk ESS and R-hat of each parameter in `var_names`."""
    names = [var_names] if isinstance(var_names, str) else var_names
    variables = _build_minimal_posterior(fit, DEFAULT_VARIABLES if names is None else names).data_vars
    if names is None:
        names = [name for name in DEFAULT_VARIABLES if name in variables]
    index, tables = [], []
    for name in names:
        if name not in variables:
            valid_names = list(map(str, variables))
            raise InputError(f"The posterior has no variable {format_value(name)}. {suggest_choice(name, valid_names)}")
        values = variables[name]
        label_tuples = product(*(map(str, values[dim].to_numpy().tolist()) for dim in values.dims[2:]))
        index += [f"{name}[{', '.join(labels)}]" if labels else name for labels in label_tuples]
        draws = values.to_numpy().reshape(fit.posterior.draw_count, -1).T
        source_ess = fit.diagnostics.weight_ess if name in STACKING_VARIABLES else np.inf
        tables.append(_compute_statistics(draws, fit.posterior.chains, prob, source_ess))
    interval_name = f"eti{100 * prob:g}"
    return pd.DataFrame(
        np.vstack(tables), index, ["mean", "sd", f"{interval_name}_lb", f"{interval_name}_ub", "ess_bulk", "r_hat"]
    )


def _build_minimal_posterior(fit: Fit, names: Sequence[str]) -> xr.Dataset:
    """Build the least expensive subset of the posterior that contains the variables in `names`."""
    if set(names) <= set(global_dataset := build_global_dataset(fit)):
        return global_dataset
    return build_posterior_dataset(fit, with_correlations=not set(names) <= set(DEFAULT_VARIABLES))


def _compute_statistics(draws: Floats, chain_count: int, prob: float, source_ess: float) -> Floats:
    """Summarise (parameter, draw) `draws`, which were resampled from a sample whose ESS is `source_ess`."""

    def summarise_chunk(chunk: slice) -> Floats:
        values = draws[chunk].astype(float)
        rhat, ess = np.where(
            np.ptp(values, axis=1) > 0, compute_rhat_and_ess(values.reshape(len(values), chain_count, -1)), np.nan
        )
        ess = 1 / (1 / ess + 1 / source_ess)  # the Monte Carlo variances of both stages add up
        return np.column_stack(
            [values.mean(axis=1), values.std(axis=1, ddof=1), *compute_central_interval(values, prob), ess, rhat]
        )

    return map_chunks(summarise_chunk, len(draws), draws.shape[1])
