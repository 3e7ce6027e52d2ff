"""ArviZ's `prior` and `log_prior` groups: prior draws, and the prior log density at the posterior draws."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesnb.export.parameters import get_model_coordinates, label_stacking_weights, select_dataset_columns
from bayesnb.families.protocols import Variables
from bayesnb.families.variables import collect_coordinates
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.inference.pytensor_setup import prepare_pytensor
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.belief import SavedDistribution, is_distribution
from bayesnb.priors.hyperpriors import Hyperprior, compute_log_priors
from bayesnb.sources.naive.moments import get_column_variables
from bayesnb.utils.arrays import Floats, Ints, Labels, create_rng
from bayesnb.utils.datasets import build_dataset
from bayesnb.utils.limits import MAX_MAGNITUDE


def draw_block_priors(fit: Fit, block_posteriors: Sequence[BlockPosterior]) -> list[BlockPosterior]:
    """Return the same blocks with prior draws instead of posterior draws."""
    rng = create_rng(fit.seed, "prior")
    return [
        BlockPosterior(block_posterior.block, block_posterior.block.sample_prior(fit.posterior.draw_count, rng))
        for block_posterior in block_posteriors
    ]


def draw_prior_proportions(fit: Fit) -> Floats:
    """Draw (class, draw) class proportions from their prior."""
    rng = create_rng(fit.seed, "prior proportion")
    return np.exp(fit.class_prior.draw_log_proportions(0 * fit.class_weight, fit.posterior.draw_count, rng))


def build_column_priors(
    schema: Schema, classes: Labels, block_priors: Sequence[BlockPosterior], proportions: Floats, chain_count: int
) -> xr.Dataset:
    """Label the prior draws of the blocks' parameters and of the (class, draw) `proportions`."""
    blocks = [block_prior.block for block_prior in block_priors]
    variables: Variables = {"proportion": (("class",), proportions)}
    for name, (dims, values) in get_column_variables(schema, blocks, [prior.draws for prior in block_priors]).items():
        # A vague prior on a log scale yields a few draws so large that ArviZ's sums of squares would overflow.
        variables[name] = (dims, np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE, dtype=float))
    return build_dataset(variables, chain_count, {"class": classes.tolist()} | collect_coordinates(blocks))


def build_prior_dataset(
    fit: Fit, block_priors: Sequence[BlockPosterior], column_indices: Ints, posterior: xr.Dataset
) -> xr.Dataset:
    """Build the `prior` group. `block_priors` is the result of `draw_block_priors`."""
    rng, weights = create_rng(fit.seed, "prior scales"), fit.posterior.stacking_weights.draws[-1]
    if fit.posterior.learned_weights:
        weights = rng.lognormal(*_get_weight_prior(fit), weights.shape)
    chain_count = fit.posterior.chains
    group = build_column_priors(fit.schema, fit.classes, block_priors, draw_prior_proportions(fit), chain_count)
    group = select_dataset_columns(fit, group, column_indices)
    group.update(build_dataset(label_stacking_weights(fit, weights), chain_count, get_model_coordinates(fit)))
    for name, (mean, sd) in _collect_lognormal_priors(fit).items():
        if name in posterior:
            group[name] = posterior[name].copy(data=rng.lognormal(mean, sd, posterior[name].shape))
    return group


def build_log_prior_dataset(fit: Fit, block_posteriors: Sequence[BlockPosterior], posterior: xr.Dataset) -> xr.Dataset:
    """Build the `log_prior` group from the beliefs and the top-level priors, which power-scaling should perturb."""
    variables: Variables = {"proportion": ((), fit.class_prior.compute_log_density(fit.posterior.log_proportion))}
    if fit.posterior.learned_weights:
        variables |= label_stacking_weights(fit, _compute_weight_log_prior(fit))
    belief_log_priors = {}
    for block_posterior in block_posteriors:
        block = block_posterior.block
        top_level_priors = tuple(hyperprior for hyperprior in block.hyperpriors if not hyperprior.is_learned)
        variables |= block.get_hyper_variables(compute_log_priors(top_level_priors, block_posterior.draws, 1.0))
        for class_index, index_in_block, _ in block.iter_beliefs():
            belief_log_priors[f"{fit.classes[class_index]}, {block.columns[index_in_block].name}"] = (
                _compute_belief_log_prior(fit, block_posterior, class_index, index_in_block)
            )
    if belief_log_priors:
        variables["belief"] = (("believed",), np.array(list(belief_log_priors.values())))
    coords = (
        get_model_coordinates(fit)
        | collect_coordinates([block_posterior.block for block_posterior in block_posteriors])
        | {"believed": list(belief_log_priors)}
    )
    source_priors = tuple(
        Hyperprior(name, *parameters)
        for name, parameters in _collect_lognormal_priors(fit).items()
        if name in posterior
    )
    source_log_priors = compute_log_priors(
        source_priors, {hyperprior.name: posterior[hyperprior.name] for hyperprior in source_priors}, 1.0
    )
    return build_dataset(variables, fit.posterior.chains, coords).assign(source_log_priors)


def _collect_lognormal_priors(fit: Fit) -> dict[str, tuple[float, float]]:
    return {name: prior for source in fit.posterior.sources for name, prior in source.get_lognormal_priors().items()}


def _get_weight_prior(fit: Fit) -> tuple[Floats, Floats]:
    """Return the (source, 1) prior mean and sd of ln w, for the jointly fitted stacking weights of a complete row."""
    parameters = fit.posterior.stacking_weights.prior
    assert parameters is not None, "only learned weights have a prior"
    return parameters[0, :, None], parameters[1, :, None]


def _compute_weight_log_prior(fit: Fit) -> Floats:
    """Compute the (source, draw) log prior of the stacking weights.

    A draw that omits a source is assigned the mean over the joint draws, so that power-scaling does not reweight it.
    """
    weights, (mean, sd) = fit.posterior.stacking_weights.draws[-1], _get_weight_prior(fit)
    is_joint = (weights > 0).all(axis=0)
    log_weights = np.log(np.where(is_joint, weights, 1))
    log_priors = -0.5 * ((log_weights - mean) / sd) ** 2 - log_weights - np.log(sd * np.sqrt(2 * np.pi))
    return np.where(is_joint, log_priors, log_priors[:, is_joint].sum(axis=1, keepdims=True) / max(is_joint.sum(), 1))


def _compute_belief_log_prior(
    fit: Fit, block_posterior: BlockPosterior, class_index: int, index_in_block: int
) -> Floats:
    """Compute a belief's (draw,) log prior. A PyMC distribution is not saved, so it contributes 0 after `load`."""
    block = block_posterior.block
    log_priors = np.zeros(fit.posterior.draw_count) + block.compute_belief_log_density(
        block_posterior.draws, class_index, index_in_block
    )
    for quantity, specification in block.columns[index_in_block].beliefs[class_index].get_arguments().items():
        if is_distribution(specification) and not isinstance(specification, SavedDistribution):
            prepare_pytensor()
            import pymc as pm

            variables = block.recover_free_variables(block_posterior.draws, create_rng(fit.seed, "free variables"))
            _, values = variables[f"belief_{quantity}_{block.column_indices[index_in_block]}_{class_index}"]
            log_priors += pm.logp(specification, values.T).eval(mode="FAST_COMPILE")
    return log_priors
