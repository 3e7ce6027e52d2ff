"""Fit each type of source."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesnb.fitting.statistics import SufficientStatistics
from bayesnb.sources.base import FitContext, SourceFit
from bayesnb.sources.registry import BASE_TYPE, SOURCE_TYPES
from bayesnb.utils.parallel import map_concurrently


def fit_sources(context: FitContext, statistics: SufficientStatistics, learns_dependence: bool) -> SourceFit[Any]:
    """Fit the naive Bayes base and the remaining sources, and concatenate the results."""
    keys = [key for key, source_type in SOURCE_TYPES.items() if learns_dependence or not source_type.models_dependence]

    def fit_all(selected_keys: list[str], context: FitContext) -> dict[str, SourceFit[Any]]:
        def fit_source(key: str) -> SourceFit[Any]:
            return SOURCE_TYPES[key].fit(replace(context, statistics=statistics.by_source.get(key)))

        return dict(zip(selected_keys, map_concurrently(fit_source, selected_keys), strict=True))

    by_key = fit_all([key for key in keys if key == BASE_TYPE or not SOURCE_TYPES[key].uses_block_posteriors], context)
    context = replace(context, block_posteriors=by_key[BASE_TYPE].sources[0].block_posteriors)
    by_key |= fit_all([key for key in keys if key not in by_key], context)
    fits = [by_key[key] for key in keys]
    return SourceFit(
        tuple(source for fit in fits for source in fit.sources),
        tuple(run for fit in fits for run in fit.sampler_runs),
        tuple(finding for fit in fits for finding in fit.findings),
        np.prod(np.broadcast_arrays(*(fit.stacking_row_factors for fit in fits)), axis=0),
    )
