"""Output tables of predictions and related quantities."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import BayesianNB, InputError
from bayesnb.cli.evidence import ITEM_SEPARATOR, iter_evidence_columns
from bayesnb.cli.spec import PredictOptions, RatioOptions
from bayesnb.cli.tables import build_features, get_input_families, resolve_class_label
from bayesnb.utils.exceptions import format_value, suggest_choice

ABSTAIN_LABEL = "(abstain)"


def apply_class_prior(model: BayesianNB, options: PredictOptions) -> BayesianNB:
    """Return a copy of `model` with the class prior in `options`, or `model` itself if none is set."""
    if options.class_prior is None and options.class_prior_strength is None:
        return model
    return model.with_class_prior(_resolve_class_keys(options.class_prior, model), options.class_prior_strength)


def predict_rows(model: BayesianNB, rows: Any, options: PredictOptions) -> pd.DataFrame:
    """Return each row's predicted class, its probabilities with credible intervals, and the optional outputs."""
    X = build_features(model, rows)
    probabilities, intervals = model.predict_with_interval(X, options.interval)
    predicted_labels = model.classes_[probabilities.argmax(axis=1)]
    columns: dict[str, Any] = {"prediction": predicted_labels}
    display_order = _get_display_order(model)
    for class_index, label in zip(display_order, model.classes_[display_order], strict=True):
        lower, upper = intervals[:, class_index].T
        columns |= {f"p_{label}": probabilities[:, class_index], f"p_{label}_lower": lower, f"p_{label}_upper": upper}
    columns |= dict(_iter_optional_columns(model, X, probabilities, options))
    if options.explain:
        columns |= dict(iter_evidence_columns(model, X, predicted_labels, options.interval))
    table = pd.DataFrame(columns)
    if options.next_measurement:
        table = table.join(_select_next_measurements(model, X, options))
    return table


def predict_aggregate(model: BayesianNB, rows: Any, options: PredictOptions) -> pd.DataFrame:
    """Return the estimated prevalence of each class if `options.shares` is set, or else a prediction per group."""
    X = build_features(model, rows)
    if options.shares:
        return model.estimate_shares(X, options.interval, options.unknown).reset_index()
    table = pd.DataFrame(rows)
    if options.group not in table:
        raise InputError(
            f"The input has no group column {format_value(options.group)}. {suggest_choice(options.group, table)}"
        )
    group_predictions = model.predict_groups(X, table[options.group], options.interval)
    return group_predictions.reset_index(names="group" if options.group in group_predictions else options.group)


def build_ratio_table(model: BayesianNB, options: RatioOptions) -> pd.DataFrame:
    """Return the likelihood ratios of `options.column`, with the index as columns."""
    return model.likelihood_ratios(options.column, options.values or None, options.interval).reset_index()


def prepend_unused_columns(table: pd.DataFrame, raw_table: pd.DataFrame, model: BayesianNB) -> pd.DataFrame:
    """Prepend to `table` the columns of `raw_table` that `model` does not use, such as identifiers."""
    unused = raw_table.drop(columns=list(get_input_families(model)), errors="ignore")
    unused = unused.rename(columns=lambda name: f"{name} (input)" if name in table else name)
    unused = unused.astype(dict.fromkeys(unused.select_dtypes("float64"), "float64[pyarrow]"))  # written unrounded
    return pd.concat([unused.reset_index(drop=True), table], axis=1)


def _iter_optional_columns(
    model: BayesianNB, X: Any, probabilities: Any, options: PredictOptions
) -> Iterator[tuple[str, Any]]:
    order = _get_display_order(model)
    if options.cumulative:
        if model.class_order_ is None:
            raise InputError("cumulative requires an ordered target. Fit with --order TARGET LOW … HIGH.")
        names = (f"p_at_most_{label}" for label in model.class_order_)
        yield from zip(names, probabilities[:, order].cumsum(axis=1).T, strict=True)
    if options.coverage is not None:
        sets = model.sets_from(probabilities, options.coverage, options.per_class)
        yield "set", _format_sets(sets[:, order], model.classes_[order])
    if options.costs is not None or options.abstain_cost is not None:
        decisions = model.decisions_from(probabilities, _resolve_class_keys(options.costs, model), options.abstain_cost)
        yield "decision", [ABSTAIN_LABEL if decision is None else str(decision) for decision in decisions]
    if options.uncertainty:
        yield from ((f"entropy_{name}", column.to_numpy()) for name, column in model.uncertainty(X).items())
    if options.novelty:
        yield "log_density", model.score_samples(X)
        yield "novelty", model.novelty(X)
    if options.sensitivity:
        table = model.sensitivity(X).drop(columns=["label", "probability"])
        yield from ((f"sensitivity_{name}", column.to_numpy()) for name, column in table.items())


def _get_display_order(model: BayesianNB) -> Any:
    """Return indices into `classes_`, in the target's order if it has one."""
    return np.searchsorted(model.classes_, model.classes_ if model.class_order_ is None else model.class_order_)


def _format_sets(set_masks: Any, classes: Any) -> Any:
    """Format prediction sets, given as a (row, class) mask. There are few distinct sets, so each is formatted once."""
    codes = pd.DataFrame(set_masks).groupby(list(range(len(classes)))).ngroup().to_numpy()
    _, indices = np.unique(codes, return_index=True)
    return np.array([ITEM_SEPARATOR.join(map(str, classes[mask])) for mask in set_masks[indices]], dtype=object)[codes]


def _select_next_measurements(model: BayesianNB, X: Any, options: PredictOptions) -> pd.DataFrame:
    """Return the missing column with the highest expected gain, and that gain, indexed by row position."""
    gains = model.next_measurement(X, _resolve_class_keys(options.costs, model)).reset_index()
    best = gains.drop_duplicates("row")
    row_indices = X.index.get_indexer(best["row"]) if isinstance(X, pd.DataFrame) else best["row"].astype(int)
    columns = {"next_measurement": best["column"].astype("str"), "next_measurement_gain": best["gain"]}
    return pd.DataFrame(columns).set_axis(row_indices)


def _resolve_class_keys(setting: Any, model: BayesianNB) -> Any:
    """Recursively convert string keys from TOML or the command line to class labels, which can have any type."""
    if not isinstance(setting, Mapping):
        return setting
    return {
        resolve_class_label(key, model.classes_): _resolve_class_keys(value, model) for key, value in setting.items()
    }
