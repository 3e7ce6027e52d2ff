"""Sample the blocks' posteriors, and retry with more conservative settings if a run does not converge.

Given the labels, the blocks share no parameter, so they are sampled independently.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add
from typing import Any, cast

import numpy as np
import nutpie

from bayesnb.data.rows import Rows
from bayesnb.families.base import Block
from bayesnb.families.protocols import (
    Draws,
    SupportsCollapsing,
    SupportsDirectSampling,
    SupportsMarginal,
    SupportsQuadrature,
)
from bayesnb.inference import nuts
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.inference.compilers import compile_marginal
from bayesnb.inference.convergence import MIN_ESS, Convergence
from bayesnb.inference.full import build_full_model
from bayesnb.inference.pytensor_setup import use_double_precision
from bayesnb.inference.quadrature.marginal import build_shared_marginal, draw_column_parameters
from bayesnb.inference.settings import SamplerSettings
from bayesnb.inference.thinning import choose_thinning_interval
from bayesnb.priors.hyperpriors import Marginal, transform_raw_draws
from bayesnb.utils.arrays import create_rng
from bayesnb.utils.parallel import map_concurrently

MAX_RETRIES = 2
# How independent runs' statistics combine into those of one run on the joint posterior.
STATISTIC_REDUCERS: dict[str, Callable[..., Any]] = {
    "diverging": np.any,
    "tree_depth": np.max,
    "step_size": np.min,
    "acceptance_rate": np.mean,
}


@dataclass(frozen=True)
class SamplerRun:
    draws: list[Draws]  # for each block in the run
    statistics: dict[str, Any]
    convergence: Convergence


def sample_blocks(
    blocks: Sequence[Block], rows: Rows, classes: Sequence[Any], sampling: SamplerSettings, seed: int
) -> tuple[tuple[BlockPosterior, ...], tuple[SamplerRun, ...]]:
    """Return the blocks' posteriors, and the sampler's runs."""
    full_blocks = [block for block in blocks if sampling.use_full_model or not block.is_collapsible.all()]
    collapsed_blocks = [block for block in blocks if not any(block is full_block for full_block in full_blocks)]

    def sample_batch(batch: list[Block]) -> dict[str, SamplerRun]:
        return {
            block.name: _sample_collapsed(block, classes, sampling, create_rng(seed, block.name)) for block in batch
        }

    # NUTS releases the GIL, so the blocks that don't need it are drawn meanwhile.
    nuts_blocks = [block for block in collapsed_blocks if not isinstance(block, SupportsDirectSampling)]
    direct_blocks: list[Block] = [block for block in collapsed_blocks if isinstance(block, SupportsDirectSampling)]
    runs_by_name = ChainMap(*map_concurrently(sample_batch, [nuts_blocks, direct_blocks]))
    runs = [runs_by_name[block.name] for block in collapsed_blocks]
    if full_blocks:
        runs.append(_sample_full_model(full_blocks, rows, classes, sampling, create_rng(seed, "full")))
    posteriors = map(
        BlockPosterior, [*collapsed_blocks, *full_blocks], [draws for run in runs for draws in run.draws], strict=True
    )
    return tuple(posteriors), tuple(runs)


def combine_runs(runs: Sequence[SamplerRun]) -> tuple[dict[str, Any], Convergence]:
    """Return the statistics for each draw, and the convergence diagnostics, of independent runs taken together."""
    statistics = {
        name: STATISTIC_REDUCERS.get(name, np.sum)(arrays, axis=0)
        for name in nuts.SAMPLE_STAT_NAMES
        if (arrays := [run.statistics[name] for run in runs if name in run.statistics])
    }
    return statistics, reduce(add, (run.convergence for run in runs), Convergence())


def _sample_collapsed(
    block: Block, classes: Sequence[Any], sampling: SamplerSettings, rng: np.random.Generator
) -> SamplerRun:
    if isinstance(block, SupportsQuadrature) and (
        marginal := build_shared_marginal(block.hierarchy_statistics, block.prior_scale)
    ):
        run = _sample_marginal(marginal, block, classes, sampling.configure_shared_model(), rng)
        thinning_interval = choose_thinning_interval(block.observed_count.size, sampling.total_draws)
        thinned_draws = {name: values[::thinning_interval] for name, values in run.draws[0].items()}
        conditional_draws = draw_column_parameters(block, thinned_draws, np.arange(len(block.columns)), rng)
        return replace(run, draws=[run.draws[0] | conditional_draws])

    if isinstance(block, SupportsDirectSampling):
        hyper = block.draw_hyperparameters(sampling.total_draws, rng)
        statistics = {"diverging": np.zeros(sampling.total_draws, dtype=bool)}
        run = _diagnose_run([hyper], statistics, [block], classes, sampling.chains)
    else:
        log_marginal = cast(SupportsMarginal, block).compute_log_marginal
        marginal = Marginal(block.hyperpriors, log_marginal, block.build_model_data(), len(block.columns))
        run = _sample_marginal(marginal, block, classes, sampling.configure_collapsed_model(marginal.size), rng)
    return replace(run, draws=[run.draws[0] | cast(SupportsCollapsing, block).draw_class_parameters(run.draws[0], rng)])


def _sample_marginal(
    marginal: Marginal, block: Block, classes: Sequence[Any], sampling: SamplerSettings, rng: np.random.Generator
) -> SamplerRun:
    compiled = compile_marginal(marginal)

    def extract_draws(trace: nuts.Trace) -> list[Draws]:
        return [transform_raw_draws(marginal.hyperpriors, compiled.get_raw_draws(trace), marginal.data)]

    run = _sample_until_converged(compiled.model, extract_draws, [block], classes, sampling, rng)
    return replace(run, convergence=replace(run.convergence, notes=compiled.notes))


def _sample_full_model(
    blocks: Sequence[Block], rows: Rows, classes: Sequence[Any], sampling: SamplerSettings, rng: np.random.Generator
) -> SamplerRun:
    with use_double_precision():
        import pymc as pm

        model, parameters = build_full_model(blocks, rows, classes)
        trace_names = [
            {
                name: pm.Deterministic(f"kept_{block.name}_{name}", variables[name], model=model).name
                for name in variables
            }
            for block, variables in zip(blocks, parameters, strict=True)
        ]
        compiled = nutpie.compile_pymc_model(model, var_names=[key for names in trace_names for key in names.values()])

    def extract_draws(trace: nuts.Trace) -> list[Draws]:
        return [
            {name: np.moveaxis(trace.variables[key], 0, -1).astype(np.float32, "C") for name, key in names.items()}
            for names in trace_names
        ]

    return _sample_until_converged(
        nuts.NutsModel(compiled), extract_draws, blocks, classes, sampling.configure_full_model(), rng
    )


def _sample_until_converged(
    model: nuts.NutsModel,
    extract_draws: Callable[[nuts.Trace], list[Draws]],
    blocks: Sequence[Block],
    classes: Sequence[Any],
    sampling: SamplerSettings,
    rng: np.random.Generator,
) -> SamplerRun:
    def run_sampler(settings: SamplerSettings) -> nuts.Trace:
        return nuts.run_nuts(model, settings, int(rng.integers(2**63)))

    def diagnose_trace(trace: nuts.Trace) -> SamplerRun:
        return _diagnose_run(extract_draws(trace), trace.statistics, blocks, classes, sampling.chains)

    run = diagnose_trace(trace := run_sampler(sampling))
    # With too few draws, no retry can reach MIN_ESS.
    for retry in range(MAX_RETRIES if sampling.total_draws >= 2 * MIN_ESS else 0):
        if run.convergence.is_converged:
            break
        # Among thousands of parameters, a marginal failure is often Monte Carlo error, so such a run is extended.
        should_extend = retry == 0 and run.convergence.is_nearly_converged
        retry_sampling = sampling.configure_retry(run.convergence.divergences > 0)
        trace = (
            trace.append_run(run_sampler(sampling.increase_max_depth()), sampling.chains)
            if should_extend
            else run_sampler(retry_sampling)
        )
        run, sampling = diagnose_trace(trace), retry_sampling
    return run


def _diagnose_run(
    draws: list[Draws], statistics: dict[str, Any], blocks: Sequence[Block], classes: Sequence[Any], chains: int
) -> SamplerRun:
    is_divergent = statistics["diverging"]
    scalar_draws = np.concatenate(
        [values.reshape(-1, len(is_divergent)) for block_draws in draws for values in block_draws.values()]
    )
    names = [
        name
        for block, block_draws in zip(blocks, draws, strict=True)
        for name in _name_parameters(block, block_draws, classes)
    ]
    return SamplerRun(draws, statistics, Convergence.from_draws(scalar_draws, names, chains, int(is_divergent.sum())))


def _name_parameters(block: Block, draws: Draws, classes: Sequence[Any]) -> list[str]:
    """Return a name for each scalar parameter, such as `mean[男, 身高]`."""
    labels = block.get_coordinates() | {"class": classes}
    dimensions: dict[str, tuple[str, ...]] = dict(block.draw_dimensions)
    for prior in block.hyperpriors:
        dimensions[prior.name] = (block.dimension,) if prior.per_column else ()
    names = []
    for name in draws:
        axes = [labels[dimension] for dimension in dimensions.get(name, ("class", block.dimension))]
        names += [f"{name}[{', '.join(map(str, coordinate))}]" if coordinate else name for coordinate in product(*axes)]
    return names
