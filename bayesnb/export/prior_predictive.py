"""Prior predictive draws, which need a table's schema but no posterior."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesnb.data.rows import Rows
from bayesnb.export import replicates
from bayesnb.export.prior_groups import build_column_priors
from bayesnb.export.row_sample import resample_rows
from bayesnb.fitting.preview import build_prior_blocks
from bayesnb.fitting.settings import Settings
from bayesnb.fitting.training import TrainingInput, read_training_table
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.proportions import ClassPrior
from bayesnb.utils.arrays import Floats, Ints, create_rng
from bayesnb.utils.limits import check_draw_limit

MAX_SIMULATED_VALUES = 2**25  # rows × columns × draws, beyond which only the first draws of each chain are simulated
MIN_SIMULATED_DRAWS = 100


def sample_prior_predictive(batch: TrainingInput, settings: Settings) -> xr.DataTree:
    """Build the groups `prior`, `prior_predictive` and `observed_data` for the table in `batch`, without a fit."""
    training = read_training_table(batch, settings)
    summary, schema, sampling = training.summary, training.inferred_schema.schema, settings.sampling
    class_prior = ClassPrior.from_settings(settings.class_prior, settings.class_prior_strength, summary.classes)
    parameter_count = len(summary.classes) * sum(len(column.levels) or 1 for column in schema.encoded_columns)
    check_draw_limit("The prior", parameter_count * sampling.total_draws)

    sample = summary.sample.limit_size()
    rows, rng = encode_sample(schema, sample).rows, create_rng(settings.seed, "prior")
    blocks = build_prior_blocks(training, rows)
    block_priors = [BlockPosterior(block, block.sample_prior(sampling.total_draws, rng)) for block in blocks]
    proportions = np.exp(class_prior.draw_log_proportions(np.zeros(len(summary.classes)), sampling.total_draws, rng))
    if len(rows) < summary.rows_seen:
        weights = sample.compute_inverse_probability_weights(summary.class_weight)
        rows = rows[resample_rows(rows.labels, weights, sample.keys)]
    column_indices = np.arange(len(schema.columns))
    groups = {
        "prior": build_column_priors(schema, summary.classes, block_priors, proportions, sampling.chains),
        "prior_predictive": build_prior_predictive_dataset(
            schema, rows, column_indices, block_priors, proportions, sampling.chains, rng
        ),
        "observed_data": replicates.build_observed_dataset(schema, summary.classes, rows, column_indices),
    }
    return xr.DataTree.from_dict(groups)


def build_prior_predictive_dataset(
    schema: Schema,
    rows: Rows,
    column_indices: Ints,
    block_priors: Sequence[BlockPosterior],
    proportions: Floats,
    chain_count: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Simulate labels from the (class, draw) `proportions`, and values given the labels of `rows`.

    The Pólya trees are omitted, because the prior mean of their density ratio is 1.
    """
    max_draws = max(MAX_SIMULATED_VALUES // (len(rows) * max(len(column_indices), 1)), MIN_SIMULATED_DRAWS)
    draw_indices = np.arange(proportions.shape[1]).reshape(chain_count, -1)[:, : max_draws // chain_count + 1].ravel()
    check_draw_limit("The predictive samples", len(rows) * len(column_indices) * len(draw_indices), "Use fewer rows")
    blocks = [
        BlockPosterior(prior.block, {name: values[..., draw_indices] for name, values in prior.draws.items()})
        for prior in block_priors
    ]
    labels = replicates.draw_codes(proportions[:, None, draw_indices], rng.random((len(rows), len(draw_indices))))
    return replicates.build_replicate_dataset(schema, rows, column_indices, blocks, labels, chain_count, rng)
