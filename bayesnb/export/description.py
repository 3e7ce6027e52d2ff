"""The text description of a fit: its results and diagnostics, and then its priors, in the data's units."""

import numpy as np
import pandas as pd

from bayesnb.export.column_selection import select_blocks, select_reported_columns
from bayesnb.export.prior_ranges import build_prior_table
from bayesnb.families.base import Column
from bayesnb.families.variables import collect_coordinates
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.sources.naive.moments import get_column_variables
from bayesnb.utils.arrays import Floats, Ints, compute_central_interval

MAX_PRINTED_CLASSES = 20
CLASSES_PER_TABLE = 4
MAX_PRINTED_COLUMNS = 30
MAX_PRINTED_LEVELS = 6
MAX_DEFAULT_PRIORS = 10
LOG_SCALE_RATIO = 1000  # bounds that differ by more than this factor are rounded separately


def describe_fit(fit: Fit) -> str:
    """Format the classes, the class parameters, the stacking weights, the diagnostics and the priors of `fit`."""
    schema, word_count = fit.schema, len(fit.schema.vocabulary)
    column_indices = select_reported_columns(fit, MAX_PRINTED_COLUMNS)[:MAX_PRINTED_COLUMNS]
    blocks = select_blocks(fit, column_indices)
    heading = f"BayesianNB on {fit.rows_seen:,} rows: {len(fit.classes)} classes, "
    heading += f"{len(schema.columns) + word_count:,} columns. Estimates are posterior means (90% intervals)."
    sections = [
        [heading],
        _describe_classes(fit, blocks, column_indices),
        _describe_sources(fit),
        [str(fit.diagnostics)],
        _describe_priors(fit, blocks, column_indices),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _describe_classes(fit: Fit, blocks: list[BlockPosterior], column_indices: Ints) -> list[str]:
    """Tabulate each class's size and proportion, and its mean or level proportions in each of `column_indices`."""
    schema, class_indices = fit.schema, fit.display_order[:MAX_PRINTED_CLASSES]
    records = [
        (
            "rows" if fit.class_weight.sum() == fit.rows_seen else "weight",
            [f"{weight:,.12g}" for weight in fit.class_weight[class_indices]],
        ),
        ("proportion", _format_estimates(np.exp(fit.posterior.log_proportion[class_indices]))),
    ]
    variables = get_column_variables(schema, [entry.block for entry in blocks], [entry.draws for entry in blocks])
    coordinates = collect_coordinates([entry.block for entry in blocks])
    positions = {dim: {label: index for index, label in enumerate(labels)} for dim, labels in coordinates.items()}
    for column in _select_encoded_columns(fit, column_indices):
        if column.name in positions.get("feature", ()):
            draws = variables["mean"][1][class_indices, positions["feature"][column.name]]
            records.append((f"mean {column.name}", _format_estimates(draws)))
            continue
        levels = column.levels[-1:] if len(column.levels) == 2 else column.levels
        for label in (f"{column.name}={level}" for level in levels[:MAX_PRINTED_LEVELS]):
            draws = variables["probability"][1][class_indices, positions["level"][label]]
            records.append((label, _format_estimates(draws, decimals=3)))
        if len(levels) > MAX_PRINTED_LEVELS:
            records.append((f"{column.name}=...", ["..."] * len(class_indices)))
    names, values = zip(*records, strict=True)
    table = pd.DataFrame(values, names, [str(label) for label in fit.classes[class_indices]])
    lines = [
        _format_table(table.iloc[:, start : start + CLASSES_PER_TABLE])
        for start in range(0, len(class_indices), CLASSES_PER_TABLE)
    ]
    if omitted_count := len(fit.classes) - len(class_indices):
        lines.append(f"... and {omitted_count:,} more classes, in summary()")
    if omitted_count := len(schema.columns) - len(column_indices):
        lines.append(f"... and {omitted_count:,} more columns, in summary() and posterior_of()")
    if schema.vocabulary:
        lines.append(f"Multinomial: {len(schema.vocabulary):,} columns of counts, in posterior_of()")
    return lines if schema.columns or schema.vocabulary else [*lines, "(no columns in use)"]


def _describe_sources(fit: Fit) -> list[str]:
    """Tabulate the probability that each source is used, and its stacking weight if it is."""
    if not (weights := fit.posterior.learned_weights):
        return ["Evidence weight: 1"]
    columns = {
        "P(used)": [f"{probability:.2f}" for probability in (weights.draws[-1] > 0).mean(axis=1)],
        "evidence weight if used": _format_estimates(weights.compute_conditional_draws(), decimals=2),
    }
    return [_format_table(pd.DataFrame(columns, [source.name for source in fit.posterior.active_sources]))]


def _describe_priors(fit: Fit, blocks: list[BlockPosterior], column_indices: Ints) -> list[str]:
    """List the class prior, the beliefs and the first few default priors."""
    proportions = zip(fit.classes[:MAX_PRINTED_CLASSES], fit.class_prior.proportions, strict=False)
    entries = [f"{label} {proportion:.3g}" for label, proportion in proportions]
    entries += ["..."] * (len(fit.classes) > MAX_PRINTED_CLASSES)
    lines = [f"Class prior: {', '.join(entries)} ({fit.class_prior})"]
    table = build_prior_table(fit, [entry.block for entry in blocks])
    names = [column.name for column in _select_encoded_columns(fit, column_indices)]
    table = format_prior_table(table[table["column"].isin(names)])
    is_default = table["source"] == "default"
    is_printed = ~is_default | (is_default.cumsum() <= MAX_DEFAULT_PRIORS)
    if len(table):
        lines.append("Priors, as 90% intervals. Defaults are at a typical scale, which the data can widen:")
        lines.append(_format_table(table[is_printed], index=False))
    if not is_printed.all() or len(column_indices) < len(fit.schema.columns):
        lines.append("... and more, in priors_")
    return lines


def _select_encoded_columns(fit: Fit, column_indices: Ints) -> list[Column]:
    """Return the encoded columns of `column_indices`, with each indicator after its parent."""
    parent_indices = fit.schema.parent_indices
    order = parent_indices.argsort(kind="stable")
    return [fit.schema.encoded_columns[index] for index in order[np.isin(parent_indices[order], column_indices)]]


def _format_table(table: pd.DataFrame, index: bool = True) -> str:
    with pd.option_context("display.unicode.east_asian_width", True, "display.max_colwidth", None):
        return table.to_string(index=index)


def _format_estimates(draws: Floats, decimals: int | None = None) -> list[str]:
    """Format the mean and 90% interval of (parameter, draw) `draws`, by default to two digits of the median width."""
    estimates = np.column_stack([draws.mean(axis=1, dtype=float), *compute_central_interval(draws, 0.9)])
    if decimals is None and 1e-6 < (width := np.median(estimates[:, 2] - estimates[:, 1])) < 1e12:
        decimals = max(1 - int(np.floor(np.log10(width))), 0)
    spec = ".4g" if decimals is None or np.abs(estimates).max() > 1e15 else f"z.{decimals}f"
    return [f"{mean:{spec}} ({lower:{spec}}, {upper:{spec}})" for mean, lower, upper in estimates]


def format_prior_table(table: pd.DataFrame) -> pd.DataFrame:
    """Condense `priors_` to a row per column, class and source, with the intervals as text in the column `prior`."""
    keys = ["column", "family", "class", "source"]
    entries: dict[tuple[str, ...], tuple[list[str], dict[str, None]]] = {}
    for *key, parameter, level, lower, upper, note in table.itertuples(index=False):
        intervals, notes = entries.setdefault(tuple(key), ([], {}))
        if not np.isnan(lower):
            bounds = f"{lower:g}, {upper:g}" if key[-1] == "belief" and not note else _format_bounds(lower, upper)
            intervals.append(f"{level or parameter}=({bounds})")
        notes[note] = None
    records = []
    for key, (intervals, notes) in entries.items():
        text = ", ".join(intervals[:MAX_PRINTED_LEVELS]) + (", ..." if len(intervals) > MAX_PRINTED_LEVELS else "")
        records.append((*key, "; ".join(filter(None, [text, *notes]))))
    return pd.DataFrame(records, columns=[*keys, "prior"])


def _format_bounds(lower: float, upper: float) -> str:
    """Round both bounds to two significant digits of the interval width.

    A bound that would round to 0 retains one significant digit, up to four additional decimals.
    """
    if not 0 < upper - lower < np.inf:
        return f"{lower:.3g}, {upper:.3g}"
    if 0 < LOG_SCALE_RATIO * abs(lower) < upper and upper > LOG_SCALE_RATIO:  # a vague prior on a log scale
        return f"{float(f'{lower:.2g}'):g}, {float(f'{upper:.2g}'):g}"
    decimals = 1 - int(np.floor(np.log10(upper - lower)))
    bounds = (round(float(bound), decimals) or round(float(f"{bound:.1g}"), decimals + 4) for bound in (lower, upper))
    return ", ".join(f"{bound:.12g}" for bound in bounds)
