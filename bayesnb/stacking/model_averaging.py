"""Model averaging of the stacking weights: most draws use all sources, and the remainder use a single source each.

Jointly fitted weights are overconfident. The single-source draws are allocated among the sources by mixture
proportions with a Dirichlet prior, updated by each source's leave-one-out predictive probabilities.
"""

from functools import cache

import numpy as np
from scipy import special

from bayesnb.sources.base import Source
from bayesnb.stacking.posterior import StackingModel
from bayesnb.stacking.prior import WeightPrior
from bayesnb.stacking.sampling import WeightSample, get_sobol_points, sample_posterior
from bayesnb.utils.arrays import Floats, log_normalise, log_sum_exp

SINGLE_SOURCE_FRACTION = 0.25  # of the draws
MIXTURE_CONCENTRATION = 0.2  # below 1, so that one source can receive almost all single-source draws
MIXTURE_PROPOSAL_COUNT = 256
LOO_LEVELS = (np.arange(32) + 0.5) / 32  # the quantiles of a subset's weights at which it predicts the rows
GOLDEN_RATIO = (1 + np.sqrt(5)) / 2


def draw_model_averaged_weights(
    model: StackingModel, prior: WeightPrior, draw_count: int, rng: np.random.Generator, exact_fractions: Floats
) -> tuple[Floats, float]:
    """Draw (source, draw) model-averaged weights. Also return the effective size of the sample that they come from.

    `exact_fractions` holds, for each source, the fraction of the draws that use it alone with a weight of 1.
    """
    # Unlike a Sobol sequence, multiples of the golden ratio are evenly spread in every prefix and after thinning.
    levels = (rng.random() + GOLDEN_RATIO * np.arange(draw_count)) % 1
    subsets, samples, proportions = [list(range(len(prior.sources)))], [sample_posterior(model, rng)], np.ones(1)
    if len(single_subsets := _list_single_source_subsets(prior.sources)) > 1:
        models = [model.select_sources(subset, *prior.compute_parameters(subset)) for subset in single_subsets]
        subsets += single_subsets
        samples += [sample_posterior(subset_model, rng) for subset_model in models]
        loo_probabilities = np.array(list(map(_compute_loo_probabilities, models, samples[1:], strict=True)))
        single_proportions = _estimate_mixture_proportions(loo_probabilities, model.row_weights)
        proportions = np.append(1 - SINGLE_SOURCE_FRACTION, SINGLE_SOURCE_FRACTION * single_proportions)
    proportions = np.append(proportions * (1 - exact_fractions.sum()), exact_fractions)

    # Each subset has an interval of the levels, and a level's position in that interval selects its quantile.
    starts = proportions.cumsum() - proportions
    assignments = np.searchsorted(starts[1:], levels, side="right")
    weights = (assignments == len(subsets) + np.arange(len(prior.sources))[:, None]).astype(float)
    for index, (subset, sample) in enumerate(zip(subsets, samples, strict=True)):
        draw_indices = np.flatnonzero(assignments == index)
        subset_levels = (levels[draw_indices] - starts[index]) / proportions[index]
        weights[np.ix_(subset, draw_indices)] = sample.compute_quantiles(subset_levels).T
    sampled_proportions = proportions[: len(samples)] / proportions[: len(samples)].sum()
    return weights, float(1 / (sampled_proportions**2 @ [1 / sample.effective_sample_size for sample in samples]))


def _list_single_source_subsets(sources: tuple[Source, ...]) -> list[list[int]]:
    """List each tabular source's index, together with those of the sources that complement it."""
    complements = [index for index, source in enumerate(sources) if not source.is_tabular]
    return [[index, *complements] for index, source in enumerate(sources) if source.is_tabular]


def _compute_loo_probabilities(model: StackingModel, sample: WeightSample) -> Floats:
    """Compute (row,) p(label | x), with the row's likelihood also divided out of the posterior of the weights."""
    log_likelihoods = model.compute_log_likelihoods(sample.compute_quantiles(LOO_LEVELS))
    return np.exp(log_sum_exp(log_normalise(-model.loo_exponents * log_likelihoods) + log_likelihoods, 0))


def _estimate_mixture_proportions(probabilities: Floats, row_weights: Floats) -> Floats:
    """Estimate the posterior mean of s by importance sampling, where p(label) = Σ_source s × `probabilities`."""
    proposals = _get_mixture_proposals(len(probabilities))
    return special.softmax(np.log(proposals @ probabilities + 1e-300) @ row_weights) @ proposals


@cache
def _get_mixture_proposals(source_count: int) -> Floats:
    """Return fixed (proposal, source) low-discrepancy points of the Dirichlet prior."""
    gammas = special.gammaincinv(MIXTURE_CONCENTRATION, get_sobol_points(MIXTURE_PROPOSAL_COUNT, source_count))
    return gammas / gammas.sum(axis=1, keepdims=True)
