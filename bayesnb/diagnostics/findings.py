"""Checks of the columns and priors of a fit. Findings are saved with the model, so none quotes an individual value."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from bayesnb.data.summary import DatasetSummary
from bayesnb.diagnostics.correlation import check_correlations
from bayesnb.diagnostics.outliers import check_outliers
from bayesnb.families import DEFAULT_NUMERIC_FAMILY
from bayesnb.families.base import Block
from bayesnb.inference.convergence import MIN_ESS
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, Labels, divide_or_zero
from bayesnb.utils.exceptions import Finding, format_list, format_value, join_phrases

MIN_CLASS_WEIGHT = 10  # a smaller class is not checked for unobserved columns
MISSINGNESS_SIGNIFICANCE_LEVEL = 0.001  # family-wise, over the columns
MIN_MISSING_RATE_DIFFERENCE = 0.1  # between two classes; a smaller difference gives negligible evidence


def check_fit(
    posterior: Posterior,
    summary: DatasetSummary,
    outlier_counts: Floats,
    sample: EncodedTable,
    learns_dependence: bool,
) -> list[Finding]:
    """Return the findings about the values, the blocks, the correlations and the stacking weights."""
    schema, blocks = posterior.schema, [block_posterior.block for block_posterior in posterior.naive.block_posteriors]
    findings = [
        *check_values(schema, summary, outlier_counts, sample),
        *check_blocks(blocks, summary, schema),
        *_report_full_sampler(blocks),
    ]
    if not learns_dependence:
        findings += check_correlations(blocks, sample.rows, [column.name for column in schema.encoded_columns])
    if (weight_ess := posterior.stacking_weights.effective_sample_size) < MIN_ESS:
        message = (
            f"The stacking weights did not converge: their importance sample has an ESS of {weight_ess:.0f}, below "
            f'{MIN_ESS}. Set dependence="none" to fit fewer weights.'
        )
        findings.append(Finding("weight_sample", "warning", message))
    return findings


def check_values(
    schema: Schema, summary: DatasetSummary, outlier_counts: Floats, sample: EncodedTable
) -> Iterator[Finding]:
    """Yield the findings about selected families, point masses, outliers and informative missingness."""
    yield from _report_auto_selection(schema)
    yield from check_outliers(schema, summary, outlier_counts, sample)
    yield from _check_informative_missingness(schema, sample)


def check_blocks(blocks: Sequence[Block], summary: DatasetSummary, schema: Schema) -> Iterator[Finding]:
    """Yield the findings about prior-data conflicts, and about columns that are unobserved in a class."""
    yield from _check_prior_conflicts(blocks, summary.classes)
    missingness_columns = {
        schema.names[point_masses.column_index]
        for point_masses in schema.point_masses
        if point_masses.has_missing_level
    }
    yield from _check_unobserved_columns(blocks, summary, missingness_columns)


def _report_auto_selection(schema: Schema) -> Iterator[Finding]:
    if selected := [
        column for column in schema.columns if column.is_auto_selected and column.family != DEFAULT_NUMERIC_FAMILY()
    ]:
        description = join_phrases([f"{format_value(column.name)}: {column.family}" for column in selected])
        message = (
            f'families="auto" selected {description}. The remaining numeric columns are {DEFAULT_NUMERIC_FAMILY.name}.'
        )
        yield Finding("families", "note", message, tuple(column.name for column in selected))
    if mass_values := {
        schema.names[masses.column_index]: masses.values for masses in schema.point_masses if masses.values
    }:
        description = join_phrases(
            [f"{format_list(values)} in {format_value(name)}" for name, values in mass_values.items()]
        )
        yield Finding(
            "states", "note", f"These frequent values are modelled as point masses: {description}.", tuple(mass_values)
        )


def _check_informative_missingness(schema: Schema, sample: EncodedTable) -> Iterator[Finding]:
    """Report columns whose missingness depends on the class, by a χ² test, unless it is already modelled."""
    rows = sample.rows
    is_missing = ~schema.compute_observed_mask(rows)
    if not is_missing.any():
        return
    membership = (rows.labels == np.unique(rows.labels)[:, None]) * np.minimum(rows.weights, 1)
    class_sizes, missing_counts = membership.sum(axis=1, keepdims=True), membership @ is_missing
    pooled_rate, class_rates = missing_counts.sum(axis=0) / class_sizes.sum(), missing_counts / class_sizes
    chi_squared = divide_or_zero(
        (class_sizes * (class_rates - pooled_rate) ** 2).sum(axis=0), pooled_rate * (1 - pooled_rate)
    )
    adjusted_p_value = special.chdtrc(max(len(class_sizes) - 1, 1), chi_squared) * is_missing.any(axis=0).sum()
    is_informative = (
        (adjusted_p_value < MISSINGNESS_SIGNIFICANCE_LEVEL)
        & (np.ptp(class_rates, axis=0) > MIN_MISSING_RATE_DIFFERENCE)
        & (missing_counts.sum(axis=0) >= 5)
    )
    if names := tuple(schema.names[index] for index in np.flatnonzero(is_informative)):
        message = (
            f"Missingness in {format_list(names)} predicts the class, but the model ignores it. "
            'If new rows have the same missingness mechanism, set gaps="informative" to use it.'
        )
        yield Finding("telling_gaps", "note", message, names)


def _check_unobserved_columns(
    blocks: Sequence[Block], summary: DatasetSummary, missingness_columns: set[str]
) -> Iterator[Finding]:
    """Report columns in which a class of at least MIN_CLASS_WEIGHT has no observed value and no user prior."""
    is_large_class = (summary.class_weight >= MIN_CLASS_WEIGHT)[:, None]
    sample = summary.sample
    unobserved = []
    for block in blocks:
        for label, column_index in np.argwhere((block.observed_count == 0) & is_large_class):
            column = block.columns[column_index]
            if (
                label in column.beliefs
                or column.name in missingness_columns
                or column.name not in summary.column_indices
            ):
                continue
            # A class whose values are all at a point mass also has a count of 0, but is observed.
            if np.isnan(sample.table.values[sample.labels == label, summary.column_indices[column.name]]).all():
                unobserved.append((column.name, summary.classes[label]))
    if names := tuple(dict.fromkeys(name for name, _ in unobserved)):
        message = (
            f"At least one class has only missing values in {format_list(names)}, such as class "
            f"{format_value(unobserved[0][1])} in the first. Its distribution there is inferred from the other classes "
            "alone. Add a Belief for it to `priors`, or drop the column."
        )
        yield Finding("unseen_column", "warning", message, names)


def _check_prior_conflicts(blocks: Sequence[Block], classes: Labels) -> Iterator[Finding]:
    for block in blocks:
        for conflict in block.find_conflicts():
            message = (
                f"The data contradict a belief: in column {format_value(conflict.column)}, the prior "
                f"{conflict.quantity} of "
                f"class {format_value(classes[conflict.label])} is {conflict.prior_description}, but the "
                "observed value is "
                f"{conflict.observed:.4g}. Check that Belief and its units, or widen it."
            )
            yield Finding("belief_conflict", "warning", message, (conflict.column,))


def _report_full_sampler(blocks: Sequence[Block]) -> Iterator[Finding]:
    names = tuple(block.columns[index].name for block in blocks for index in np.flatnonzero(~block.is_collapsible))
    if names:
        message = (
            f"The slower full sampler was used, because the family or prior of {format_list(names)} is not conjugate."
        )
        yield Finding("full_sampler", "note", message, names)
