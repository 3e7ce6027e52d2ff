"""Marginal column distributions from a thinned posterior, accurate enough to build a grid or to rank columns."""

from dataclasses import replace

import xarray as xr

from bayesnb.families.variables import collect_coordinates
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import count_draws
from bayesnb.prediction.posterior import Posterior
from bayesnb.sources.naive.moments import get_column_variables
from bayesnb.utils.arrays import Floats
from bayesnb.utils.datasets import build_dataset

SUBSAMPLE_DRAWS = 128


def subsample_naive_posterior(posterior: Posterior, max_draws: int) -> Posterior:
    """Return only the naive source, thinned to a single chain of at most `max_draws` draws.

    A wide block uses its retained draws, without generating more.
    """
    naive_source = posterior.naive
    thinned_count = min(
        [
            max_draws,
            posterior.draw_count,
            *(count_draws(block_posterior.retained_draws) for block_posterior in naive_source.block_posteriors),
        ]
    )

    def thin_array(draws: Floats) -> Floats:
        return draws[..., :: draws.shape[-1] // thinned_count][..., :thinned_count]

    thinned_blocks = (
        replace(
            block_posterior, draws={name: thin_array(values) for name, values in block_posterior.retained_draws.items()}
        )
        for block_posterior in naive_source.block_posteriors
    )
    variates = replace(naive_source.variates, draw_count=thinned_count)
    thinned_source = replace(naive_source, block_posteriors=tuple(thinned_blocks), variates=variates)
    log_proportion = thin_array(posterior.log_proportion)
    return replace(posterior, chains=1, log_proportion=log_proportion, sources=(thinned_source,), learned_weights=None)


def compute_column_moments(fit: Fit) -> xr.Dataset:
    """Compute the (chain, draw, class, feature) `mean` and `sd` of every numeric column."""
    block_posteriors = subsample_naive_posterior(fit.posterior, SUBSAMPLE_DRAWS).naive.block_posteriors
    variables = get_column_variables(
        fit.schema, fit.blocks, [block_posterior.draws for block_posterior in block_posteriors]
    )
    moment_variables = {name: variable for name, variable in variables.items() if name in ("mean", "sd")}
    return build_dataset(moment_variables, 1, {"class": fit.classes.tolist()} | collect_coordinates(fit.blocks))
