"""Run nutpie's NUTS on a compiled model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie

from bayesnb.inference.settings import SamplerSettings
from bayesnb.utils.arrays import Floats
from bayesnb.utils.parallel import get_thread_count
from bayesnb.utils.progress import create_progress_bar

MAX_STEP_SIZE = 1.2  # an exact normal trajectory accepts any step size, and a step near π only flips the point's sign
SAMPLE_STAT_NAMES = {  # ArviZ's name: nutpie's
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
}


@dataclass(frozen=True)
class Trace:
    """Draws and sampler statistics. The first axis of each array holds the draws of all chains, concatenated."""

    variables: dict[str, Floats]
    statistics: dict[str, Any]

    def append_run(self, continuation: Trace, chains: int) -> Trace:
        """Append each chain of `continuation` to the matching chain, and thin the result to the original length."""

        def concatenate_chains(name: str, first: Any, second: Any) -> Any:
            pairs = zip(np.split(first, chains), np.split(second, chains), strict=True)
            return np.concatenate([_thin_chain(name, np.concatenate(pair), 2) for pair in pairs])

        return Trace(
            {
                name: concatenate_chains(name, draws, continuation.variables[name])
                for name, draws in self.variables.items()
            },
            {
                name: concatenate_chains(name, draws, continuation.statistics[name])
                for name, draws in self.statistics.items()
            },
        )


@dataclass(frozen=True)
class NutsModel:
    """A model that nutpie can sample."""

    compiled: Any
    # Reads the draws from (raw trace, statistic names, `tune`), faster than building nutpie's DataTree.
    read_raw: Callable[[Any, Iterable[str], int], tuple[dict[str, Any], dict[str, Any]]] | None = None


def run_nuts(model: NutsModel, sampling: SamplerSettings, seed: int) -> Trace:
    iteration_count = sampling.tune + sampling.draws * sampling.thin
    with create_progress_bar("Sampling", sampling.chains * iteration_count, sampling.progress) as bar:
        sampler = nutpie.sample(
            model.compiled,
            draws=sampling.draws * sampling.thin,
            tune=sampling.tune,
            chains=sampling.chains,
            cores=min(get_thread_count(), sampling.chains),
            seed=seed,
            target_accept=sampling.target_accept,
            maxdepth=sampling.max_depth,
            exact_normal_trajectory=sampling.is_nearly_normal,
            max_step_size=MAX_STEP_SIZE,
            progress_bar=False,
            progress_callback=None if bar.disable else _create_progress_callback(bar),
            return_raw_trace=model.read_raw is not None,
            blocking=False,  # the blocking call swallows Ctrl-C
        )
        try:
            result = sampler.wait()
        except BaseException:
            sampler.cancel()
            raise

    if model.read_raw:
        variables, statistics = model.read_raw(result, SAMPLE_STAT_NAMES.values(), sampling.tune)
    else:
        variables, statistics = result["posterior"].data_vars, result["sample_stats"].data_vars

    def thin_chains(name: str, chains: Any) -> Any:
        return np.concatenate([_thin_chain(name, chain, sampling.thin) for chain in np.asarray(chains)])

    return Trace(
        {name: thin_chains(name, chains) for name, chains in variables.items()},
        {name: thin_chains(name, statistics[nutpie_name]).ravel() for name, nutpie_name in SAMPLE_STAT_NAMES.items()},
    )


def _thin_chain(name: str, chain: Any, step: int) -> Any:
    """Keep every `step`-th draw. A retained draw is flagged as divergent if any draw in its interval diverged."""
    return chain.reshape(-1, step).any(axis=1) if name == "diverging" else chain[::step]


def _create_progress_callback(bar: Any) -> Callable[[list[Any]], None]:
    return lambda chains: bar.update(sum(chain.finished_draws for chain in chains) - bar.n)
