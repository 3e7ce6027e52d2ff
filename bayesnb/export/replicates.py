"""ArviZ's `observed_data`, `posterior_predictive` and `prior_predictive` groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesnb.data.numbers import BELOW
from bayesnb.data.rows import Rows
from bayesnb.export.copula import correlate_replicates
from bayesnb.families.protocols import Variables
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.preprocessing.circular import fold_values
from bayesnb.preprocessing.encoding import decode_rows
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.naive.density_ratios import PolyaTrees
from bayesnb.utils.arrays import Floats, Ints, Labels, log_normalise
from bayesnb.utils.datasets import TARGET, build_dataset, format_row_dimension, sanitise_variable_names
from bayesnb.utils.parallel import fill_chunks

MIN_CHUNK_VALUES = 300  # rows × encoded columns simulated at a time
MAX_SIMULATED_MAGNITUDE = 1e18  # a vague prior yields values whose squares would overflow in single precision


@dataclass(frozen=True)
class ObservedVariable:
    """An encoded column as a variable of the DataTree.

    ArviZ's predictive checks require numeric data, so levels are stored as codes. ArviZ identifies discrete data by an
    integer dtype, which has no NaN, so a categorical variable omits its missing rows and has a separate dimension.
    """

    name: str
    encoded_index: int
    values: Floats  # (row,), with NaN for missing values
    levels: tuple[str, ...]  # empty for a numeric column

    @property
    def row_indices(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.values)) if self.levels else np.arange(len(self.values))

    @property
    def dimension(self) -> str:
        return "row" if len(self.row_indices) == len(self.values) else format_row_dimension(self.name)

    def convert_values(self, values: Floats) -> Floats | Ints:
        """Convert (row, ...) `values` to the rows and dtype that ArviZ requires."""
        return values[self.row_indices].astype(np.int32) if self.levels else values


def build_observed_dataset(schema: Schema, classes: Labels, rows: Rows, column_indices: Ints) -> xr.Dataset:
    """Build the `observed_data` group from the labels of `rows` and the columns in `column_indices`."""
    group = xr.Dataset(coords={"row": np.arange(len(rows))})
    group[TARGET] = ("row", rows.labels, {"levels": [str(label) for label in classes]})
    arrays = {
        variable.name: xr.DataArray(
            variable.convert_values(variable.values),
            {variable.dimension: variable.row_indices},
            attrs={"levels": list(variable.levels)} if variable.levels else {},
        )
        for variable in _iter_observed_variables(schema, rows, column_indices)
    }
    return group.assign(arrays)


def build_replicate_dataset(
    schema: Schema,
    rows: Rows,
    column_indices: Ints,
    blocks: Sequence[BlockPosterior],
    label_draws: Ints,
    chain_count: int,
    rng: np.random.Generator,
    fit: Fit | None = None,
) -> xr.Dataset:
    """Build a predictive group from the (row, draw) `label_draws` and values simulated given the observed labels.

    The values are simulated from the draws in `blocks`. Given a `fit`, they are resampled by the density ratios of its
    Pólya trees, get its correlations, and stay positive in a column with no negative value.
    """
    simulated = _simulate_values(blocks, rows.labels, label_draws.shape[1], rng)
    if fit:
        for index, tree in fit.posterior.naive.get_polya_trees(column_indices).items():
            for label in np.unique(rows.labels):
                in_class = rows.labels == label
                simulated[index][in_class] = _resample_by_density_ratio(simulated[index][in_class], tree, label, rng)
        for index, values in simulated.items():
            if schema.encoded_columns[index].kind != "level" and not (rows.values[:, index] < 0).any():
                _resample_negative_values(values, rows.labels, rng)
    simulated = {index: _decode_and_censor(schema, index, values, rows) for index, values in simulated.items()}
    for index, point_masses in enumerate(schema.point_masses, len(schema.columns)):
        if point_masses.column_index in column_indices and point_masses.values:
            codes = _draw_point_mass_codes(blocks, index, rows.labels, len(point_masses.values), rng)
            is_point_mass = codes < len(point_masses.values)
            simulated[point_masses.column_index][is_point_mass] = np.array(point_masses.values)[codes[is_point_mass]]
    if fit:
        correlate_replicates(fit, simulated, rows.labels, rng)
    variables: Variables = {TARGET: (("row",), label_draws)}
    coords = {}
    for variable in _iter_observed_variables(schema, rows, column_indices):
        values = simulated[variable.encoded_index]
        values[np.isnan(variable.values)] = np.nan
        variables[variable.name] = ((variable.dimension,), variable.convert_values(values))
        coords[variable.dimension] = variable.row_indices
    return build_dataset(variables, chain_count, coords)


def draw_codes(probabilities: Floats, uniform_draws: Floats) -> Ints:
    """Convert `uniform_draws` to category codes by inverting the CDF of the (code, ...) `probabilities`."""
    return (probabilities.cumsum(axis=0)[:-1] < uniform_draws).sum(axis=0)


def _iter_observed_variables(schema: Schema, rows: Rows, column_indices: Ints) -> Iterator[ObservedVariable]:
    """Yield the columns in `column_indices` and their point-mass indicators."""
    table, indices = decode_rows(schema, rows), np.flatnonzero(np.isin(schema.parent_indices, column_indices))
    for name, index in zip(
        sanitise_variable_names([schema.encoded_columns[index].name for index in indices]), indices, strict=True
    ):
        column = schema.encoded_columns[index]
        if column.kind == "level":
            yield ObservedVariable(name, int(index), rows.values[:, index], column.levels)
        else:
            yield ObservedVariable(name, int(index), fold_values(column, table[column.name].to_numpy()), ())


def _simulate_values(
    blocks: Sequence[BlockPosterior], labels: Ints, draw_count: int, rng: np.random.Generator
) -> dict[int, Floats]:
    """Simulate (row, draw) encoded values, keyed by the index of the encoded column."""
    column_count = sum(len(block_posterior.block.column_indices) for block_posterior in blocks)
    class_order = labels.argsort(kind="stable")
    seed = int(rng.integers(2**63))
    buffers = [
        np.empty((len(block_posterior.block.column_indices), len(labels), draw_count), np.float32)
        for block_posterior in blocks
    ]

    def simulate_chunk(chunk: slice) -> None:
        chunk_rng, row_indices = np.random.default_rng([seed, chunk.start]), class_order[chunk]
        for block_posterior, buffer in zip(blocks, buffers, strict=True):
            with np.errstate(over="ignore"):
                simulated = block_posterior.block.simulate_values(block_posterior.draws, labels[row_indices], chunk_rng)
            buffer[:, row_indices] = simulated.clip(-MAX_SIMULATED_MAGNITUDE, MAX_SIMULATED_MAGNITUDE).swapaxes(0, 1)

    fill_chunks(
        simulate_chunk,
        len(labels),
        max(column_count, 1) * draw_count,
        min_chunk_size=1 + MIN_CHUNK_VALUES // (column_count + 1),
    )
    values_by_column: dict[int, Floats] = {}
    for block_posterior, buffer in zip(blocks, buffers, strict=True):
        values_by_column |= dict(zip(block_posterior.block.column_indices.tolist(), buffer, strict=True))
    return values_by_column


def _resample_by_density_ratio(values: Floats, tree: PolyaTrees, class_index: int, rng: np.random.Generator) -> Floats:
    """Resample the `values` of a class from the family's density p to p × b, where b is the tree's density ratio.

    A value with b < 1 is retained with probability b. Rejected values are replaced by values sampled in proportion to
    max(b - 1, 0). This minimises the number of replacements, so most values remain paired with their parameter draw.
    """
    flat_values = values.ravel()
    leaf_indices = tree.find_leaves(flat_values[:, None])[:, 0]
    density_ratio = np.exp(tree.log_ratios[class_index])[leaf_indices]
    density_ratio /= density_ratio.mean()
    is_rejected, excess = rng.random(len(flat_values)) > density_ratio, np.maximum(density_ratio - 1, 0)
    if is_rejected.any():
        flat_values[is_rejected] = rng.choice(flat_values, is_rejected.sum(), p=excess / excess.sum())
    return flat_values.reshape(values.shape)


def _resample_negative_values(values: Floats, labels: Ints, rng: np.random.Generator) -> None:
    """Truncate the distribution of (row, draw) `values` at 0 in place, by resampling within each class."""
    is_negative = values < 0
    for class_index in np.unique(labels[is_negative.any(axis=1)]):
        in_class = (labels == class_index)[:, None]
        if (candidates := values[in_class & ~is_negative]).size:
            values[in_class & is_negative] = rng.choice(candidates, (in_class & is_negative).sum())


def _draw_point_mass_codes(
    blocks: Sequence[BlockPosterior],
    indicator_index: int,
    labels: Ints,
    point_mass_count: int,
    rng: np.random.Generator,
) -> Ints:
    """Draw (row, draw) indicator codes given that the value is observed; replicates reuse the observed missingness."""
    block_posterior = next(candidate for candidate in blocks if indicator_index in candidate.block.column_indices)
    index_in_block = block_posterior.block.column_indices.tolist().index(indicator_index)
    codes = np.full((point_mass_count + 1, len(block_posterior.block.column_indices)), np.nan)
    codes[:, index_in_block] = np.arange(point_mass_count + 1)
    log_probabilities = block_posterior.block.compute_log_density(
        block_posterior.draws, codes, slice(index_in_block, index_in_block + 1)
    )[:, :, 0]
    probabilities = np.exp(log_normalise(log_probabilities, axis=1)).swapaxes(0, 1)[:, labels]
    return draw_codes(probabilities, rng.random(probabilities.shape[1:]))


def _decode_and_censor(schema: Schema, encoded_index: int, simulated: Floats, rows: Rows) -> Floats:
    """Replace the codes of numeric levels by their values, and clip at censoring limits that bound all of `rows`."""
    if level_values := schema.encoded_columns[encoded_index].level_values:
        return np.array(level_values, dtype=np.float32)[simulated.astype(int)]
    if rows.censoring_directions is None:
        return simulated
    values, directions = rows.values[:, encoded_index], rows.censoring_directions[:, encoded_index]
    minimum, maximum = np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)
    is_left_censored = (directions[values == minimum] == BELOW).any()
    is_right_censored = (directions[values == maximum] == -BELOW).any()
    return simulated.clip(
        float(minimum) if is_left_censored else -np.inf, float(maximum) if is_right_censored else np.inf
    )
