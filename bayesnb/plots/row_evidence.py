"""Per-column contributions to the log odds of a single prediction."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import sparse

from bayesnb.data.numbers import ABOVE, BELOW
from bayesnb.data.setting_keys import get_class_indices
from bayesnb.data.validation import convert_to_frame
from bayesnb.estimator import BayesianNB
from bayesnb.fitting.settings import validate_integer, validate_probability
from bayesnb.inspection.models import get_fit
from bayesnb.plots import style
from bayesnb.plots.column_axis import format_column_value
from bayesnb.plots.inputs import check_fitted_model, get_input_columns, get_plottable_columns
from bayesnb.prediction.explanation import OTHER_WORDS, PRIOR_LABEL
from bayesnb.utils.arrays import Floats, Ints, compute_central_interval
from bayesnb.utils.exceptions import BayesNBWarning, InputError, format_mass

CENSORING_SYMBOLS = {BELOW: "<", 0: "=", ABOVE: ">"}


class Bar(NamedTuple):
    """A contribution to the log odds, with its credible interval."""

    name: str
    mean: float
    lower: float
    upper: float

    @classmethod
    def from_draws(cls, name: str, draws: Floats, prob: float) -> Bar:
        return cls(name, float(draws.mean()), *map(float, compute_central_interval(draws, prob)))


def evidence(
    model: BayesianNB,
    row: Any,
    ax: Axes | None = None,
    *,
    between: Sequence[Any] | None = None,
    top: int = 12,
    show_values: bool = True,
    names: Sequence[str] | None = None,
    prob: float = 0.9,
) -> Axes:
    """Plot each column's contribution to the log odds between two classes for a single row.

    Bars are posterior means with credible intervals. The columns and the class prior sum to the total.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    row : dict, Series, list, or table of shape (1, n_features)
        The row to explain.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on. By default, a new figure is created.
    between : pair of class labels, optional
        The classes to compare. Defaults to the two most probable classes.
    top : int, default=12
        Number of columns, and of words, to plot individually. The remaining contributions are summed.
    show_values : bool, default=True
        Whether to include the row's values in the labels.
    names : sequence of str of length n_features, optional
        Display names of the input columns, such as the result of a vectoriser's `get_feature_names_out()`.
    prob : float, default=0.9
        Posterior mass inside each interval, in (0, 1).

    Returns
    -------
    ax : matplotlib.axes.Axes
        The Axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, plots
    >>> X, y = make_blobs(n_samples=60, centers=2, cluster_std=2, random_state=0)
    >>> model = BayesianNB(random_state=0).fit(X, y)
    >>> ax = plots.evidence(model, X[0])
    >>> [label.get_text() for label in ax.get_yticklabels()][-2:]
    ['class prior', 'total']
    >>> plt.close(ax.figure)
    """
    check_fitted_model(model)
    prob = validate_probability("prob", prob)
    table, top = _as_single_row(row, get_input_columns(model)), validate_integer("top", top, 1)
    probabilities, intervals = (estimates[0] for estimates in model.predict_with_interval(table, prob))
    first_class, second_class = _select_class_pair(model, probabilities, between)
    with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # the prediction has already warned
        labels = _build_bar_labels(model, table, names, show_values)
        bars = pd.DataFrame(_build_bars(model, table, (first_class, second_class), labels, top, prob))

    ax = style.prepare_axes(ax, style.compute_height(len(bars) + 1))
    y_positions, means = np.arange(len(bars)), bars["mean"].to_numpy()
    # Colours repeat when there are many classes; if the two coincide, use the next colour for the second class.
    colours = (
        style.get_colour(first_class),
        style.get_colour(second_class + (style.get_colour(first_class) == style.get_colour(second_class))),
    )
    ax.barh(y_positions, means, 0.62, color=np.where(means > 0, *colours), alpha=0.7)
    ax.hlines(y_positions, bars["lower"], bars["upper"], color=style.DARK_GREY, linewidth=1.2)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    if bars["name"].iloc[-1] == "total":
        ax.axhline(y_positions[-1] - 0.5, color=style.GREY, linewidth=0.8)
    x_limit = 1.05 * np.abs(ax.get_xlim()).max()
    ax.set_xlim(-x_limit, x_limit)
    style.set_row_labels(ax, bars["name"].tolist())
    first_name, second_name = (
        style.truncate_label(model.classes_[class_index], 20) for class_index in (first_class, second_class)
    )
    interval_text = " to ".join(dict.fromkeys(map(_format_probability, intervals[first_class])))
    style.set_labels(
        ax,
        f"P({first_name}): {_format_probability(probabilities[first_class])}\n"
        f"{format_mass(prob)} interval: {interval_text}",
        f"← favours {second_name}        favours {first_name} →\n"
        f"Posterior mean log odds, with {format_mass(prob)} intervals",
    )
    return ax


def _as_single_row(row: Any, columns: Sequence[str]) -> Any:
    if isinstance(row, Mapping | pd.Series) and all(np.ndim(value) == 0 for value in dict(row).values()):
        return pd.DataFrame([dict(row)])
    table = pd.DataFrame(row) if isinstance(row, Mapping) else row
    if np.ndim(table) == 1:
        table = [list(table)]
    if np.ndim(table) != 2 or np.shape(table)[0] != 1:
        raise InputError("row must be one row: a dict, a Series, a list of values, or a table such as X.iloc[[0]].")
    if isinstance(table, list) and len(table[0]) == len(columns):  # a list follows the training column order
        return pd.DataFrame(table, columns=columns)
    return table


def _select_class_pair(model: BayesianNB, probabilities: Floats, between: Sequence[Any] | None) -> Ints:
    if len(probabilities) < 2:
        raise InputError("model has only one class, so the log odds are undefined. Fit it to at least 2 classes.")
    if between is None:
        return np.argsort(-probabilities, kind="stable")[:2]
    if np.shape(between) != (2,) or between[0] == between[1]:
        raise InputError(f"between={between!r} must be a pair of different classes.")
    return get_class_indices(model.classes_, between)


def _build_bars(
    model: BayesianNB, table: Any, pair: tuple[int, int], labels: Mapping[str, str], top: int, prob: float
) -> list[Bar]:
    """Return the bars of the columns, the words, the class prior and the total, in that order."""
    contributions = model.explain_draws(table).isel(row=0).stack(sample=["chain", "draw"])
    draws = contributions.to_numpy()
    with np.errstate(invalid="ignore"):  # -inf minus -inf, if both class priors are 0
        log_odds = pd.DataFrame(
            draws[pair[0]] - draws[pair[1]], contributions["column"].to_numpy()
        )  # (contribution, draw)
    prior_log_odds, column_log_odds = log_odds.iloc[0].to_numpy(), log_odds.iloc[1:]

    has_words = "words" in model.supports_.values()
    bars = _build_column_bars(column_log_odds.iloc[:-1] if has_words else column_log_odds, labels, top, prob)
    if has_words:
        bars += _build_word_bars(model, table, pair, labels, top, prob)
    column_total = column_log_odds.to_numpy().sum(axis=0)
    if not np.isfinite(prior_log_odds).all():  # a class prior of 0 gives infinite log odds, which cannot be drawn
        return [*bars, Bar.from_draws("all columns", column_total, prob)]
    return [
        *bars,
        Bar.from_draws("class prior", prior_log_odds, prob),
        Bar.from_draws("total", prior_log_odds + column_total, prob),
    ]


def _build_column_bars(log_odds: pd.DataFrame, labels: Mapping[str, str], top: int, prob: float) -> list[Bar]:
    """Return a bar for each of the `top` columns and one for the remainder, from (column, draw) log odds."""
    ranked = log_odds.iloc[np.argsort(-log_odds.mean(axis=1).abs().to_numpy(), kind="stable")]
    individual_count = len(ranked) if len(ranked) <= top + 1 else top
    bars = [
        Bar.from_draws(labels[name], draws.to_numpy(), prob)
        for name, draws in ranked.iloc[:individual_count].iterrows()
    ]
    if len(remainder := ranked.iloc[individual_count:]):
        bars.append(Bar.from_draws(f"{len(remainder):,} other columns", remainder.to_numpy().sum(axis=0), prob))
    return bars


def _build_word_bars(
    model: BayesianNB, table: Any, pair: tuple[int, int], labels: Mapping[str, str], top: int, prob: float
) -> list[Bar]:
    """Return a bar for each of the `top` words and one for the remainder.

    `explain` gives per-class intervals, so the bounds are combined assuming perfect negative correlation. This is
    exact for two classes and conservative for more.
    """
    explanation = model.explain(table, prob).droplevel("row")
    first_evidence, second_evidence = (
        explanation.xs(model.classes_[class_index], level="class") for class_index in pair
    )
    log_odds = (
        first_evidence[["evidence", "lower", "upper"]] - second_evidence[["evidence", "upper", "lower"]].to_numpy()
    )
    log_odds = log_odds.drop([PRIOR_LABEL, *get_plottable_columns(model)])
    top_words = log_odds["evidence"].drop(OTHER_WORDS).abs().nlargest(top).index
    bars = [Bar(labels[word], *log_odds.loc[word]) for word in top_words]
    remainder = log_odds.drop(top_words).sum()
    return bars if np.allclose(remainder, 0, atol=1e-6) else [*bars, Bar("other words", *remainder)]


def _build_bar_labels(model: BayesianNB, table: Any, names: Sequence[str] | None, show_values: bool) -> dict[str, str]:
    """Return the label of each column's bar."""
    input_columns = get_input_columns(model)
    if names is not None and np.shape(names) != (len(input_columns),):
        raise InputError(
            f"names must have one entry for each of the {len(input_columns):,} columns; got shape {np.shape(names)}."
        )
    labels = dict(zip(input_columns, map(style.truncate_label, input_columns if names is None else names), strict=True))
    if show_values and not sparse.issparse(table):
        values, directions = model.encode(table).astype(object).iloc[0], model.censored(table).iloc[0]
        non_missing = convert_to_frame(table)[0].iloc[0].dropna()
        families = {column.name: column.input_family for column in get_fit(model).schema.columns}
        for name, value in values.items():
            text = None if pd.isna(value) else format_column_value(value, families[name])
            labels[name] += _format_observed_value(text, directions[name], name in non_missing)
    return labels


def _format_observed_value(text: str | None, direction: int, is_provided: bool) -> str:
    if text is None:
        return " (ignored)" if is_provided else " (missing)"
    return f" {CENSORING_SYMBOLS[direction]} {style.truncate_label(text, 14)}"


def _format_probability(probability: float) -> str:
    """Format a probability with two decimals, without rounding it to 0 or 1."""
    return "<0.01" if probability < 0.005 else ">0.99" if probability >= 0.995 else f"{probability:.2f}"
