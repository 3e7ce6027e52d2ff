"""Export of each evidence source as a PyMC model."""

from functools import partial
from typing import Any

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.sample import SAMPLE_ROWS
from bayesnb.export.column_selection import reports_every_column, select_blocks
from bayesnb.export.copula import correlate_blocks
from bayesnb.families.protocols import Variables
from bayesnb.fitting.result import Fit
from bayesnb.fitting.weights import Weighting
from bayesnb.inference.pytensor_setup import prepare_pytensor
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.priors.hyperpriors import recover_raw_draws
from bayesnb.sources.base import PymcContext
from bayesnb.utils.arrays import create_rng
from bayesnb.utils.exceptions import InputError, format_list, format_value

STACKING_MODEL = "weights"


def build_source_model(fit: Fit, source_name: str) -> Any:
    """Build the uncollapsed PyMC model of a source, with the same variable names as the posterior."""
    fit.require_training_rows("to_pymc")
    builders = {
        name: builder for source in fit.posterior.sources for name, builder in source.get_pymc_builders().items()
    }
    if fit.posterior.learned_weights:
        builders[STACKING_MODEL] = lambda _: _build_stacking_model(fit)
    if source_name not in builders:
        raise InputError(
            f"This model has no source {format_value(source_name)}. "
            f"Set source to one of {format_list(builders, len(builders))}."
        )
    prepare_pytensor()
    get_rows = partial(get_weighted_rows, fit)
    return builders[source_name](
        PymcContext(
            fit.schema, fit.classes, fit.class_prior, fit.effective_class_counts, get_rows, reports_every_column(fit)
        )
    )


def _build_stacking_model(fit: Fit) -> Any:
    loo_evidence, sources = fit.require_training_rows("to_pymc").loo_evidence, fit.posterior.active_sources
    prior = loo_evidence.build_weight_prior(sources, fit.posterior.stacking_weights.knots[-1])
    return loo_evidence.build_weight_model(prior).build_pymc_model(
        [source.name for source in sources], fit.classes.tolist()
    )


def get_weighted_rows(fit: Fit) -> Rows:
    """Return all training rows, with the weights that were used to fit the class parameters."""
    retained_data = fit.require_training_rows("to_pymc")
    if not retained_data.training.summary.has_every_row:
        raise InputError(
            f"to_pymc requires every training row, but this model retains {SAMPLE_ROWS:,} of {fit.rows_seen:,}. "
            'Fit to fewer rows, or with sampler="full".'
        )
    if len(retained_data.loo_evidence.rows) == fit.rows_seen:
        return retained_data.loo_evidence.rows
    training, sample = retained_data.training, retained_data.training.summary.sample.limit_size()
    weighting = Weighting.from_sample(
        training, sample, encode_sample(fit.schema, sample).rows, retained_data.weight_type
    )
    return weighting.build_observed_rows(training, sample)


def draw_free_variables(fit: Fit) -> Variables:
    """Compute the posterior draws of the free variables in the naive source's PyMC model.

    PyMC samples from the prior any free variable that is absent from a posterior, and all of its descendants.
    """
    rng = create_rng(fit.seed, "free variables")
    variables: Variables = {}
    for block_posterior in correlate_blocks(fit, select_blocks(fit, np.arange(len(fit.schema.columns)))):
        block, draws = block_posterior.block, block_posterior.draws
        hyperparameters = block.get_hyper_variables(
            recover_raw_draws(block.hyperpriors, draws, block.build_model_data())
        )
        raw_variables = {f"{name}_raw": variable for name, variable in hyperparameters.items()}
        variables |= raw_variables | block.recover_free_variables(draws, rng)
    return variables
