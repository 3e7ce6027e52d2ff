"""Out-of-sample predictions and the tables of metrics computed from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.parsing import find_indices
from bayesnb.data.setting_keys import get_class_indices
from bayesnb.evaluation import calibration, metrics
from bayesnb.evaluation.bootstrap import BayesianBootstrap, build_metric_row, rank_within_classes, summarise_draws
from bayesnb.evaluation.ranking import Ranking
from bayesnb.utils.arrays import Bools, Floats, Ints, Labels
from bayesnb.utils.exceptions import InputError, format_list, format_mass, format_value

MODEL_NAME = "bayesnb"
MAX_PRINTED_CLASSES = 6  # maximum number of classes printed as columns
MAX_PRINTED_GROUPS, MIN_PRINTED_GROUP_SIZE = 20, 20  # more or smaller groups are subjects rather than sites
GROUP_CALIBRATION_METRICS = ("calibration_intercept", "calibration_slope", "observed_expected_ratio")
DEFAULT_THRESHOLDS = np.arange(1, 100) / 100


@dataclass(frozen=True)
class Evaluation:
    """Out-of-sample predictions and their metrics, as returned by `evaluate` and `evaluate_held_out`.

    In each table, a metric such as `auc` has an interval of mass `prob` in `auc_lower` and `auc_upper`.

    Parameters
    ----------
    method : str
        Description of how the rows were held out.
    classes : ndarray of shape (n_classes,)
        Class labels.
    labels : ndarray of shape (n_predictions,)
        Index in `classes` of each true class.
    probabilities : mapping of str to ndarray of shape (n_predictions, n_classes)
        Predicted probabilities of "bayesnb" and of each baseline.
    sets : bool ndarray of shape (n_predictions, n_classes)
        Prediction sets.
    coverage : float
        Target coverage of the prediction sets.
    rows : ndarray of shape (n_predictions,) or None
        Row index in X of each prediction. A splitter may test a row several times, or never.
    groups : ndarray of shape (n_predictions,) or None
        Group code of each prediction.
    refitted : bool
        Whether the test rows of a split were training rows of another, which doubles the bootstrap variance.
    positive : class label or None
        The positive class.
    threshold : float or None
        Probability at or above which `positive` is predicted.
    prevalence : float or None
        Prevalence of `positive` that is assumed for PPV and NPV.
    pooled : tuple
        Classes with too few rows for per-class calibration of the prediction sets.
    prob : float
        Probability mass of every interval.
    class_order : ndarray of shape (n_classes,) or None
        The classes in ascending order, if the target is ordered.
    group_names : ndarray of shape (n_groups,) or None
        Name of each group code.
    folds : ndarray of shape (n_predictions,) or None
        Index of the split that made each prediction. The AUC compares rows of the same split.
    fold_priors : mapping of str to ndarray of shape (n_splits, n_classes)
        The class proportions that each model assumed in each split.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesnb import Evaluation
    >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
    >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
    >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
    >>> float(evaluation.scores.loc["bayesnb", "accuracy"])
    0.75
    """

    method: str
    classes: Labels
    labels: Ints
    probabilities: Mapping[str, Floats]
    sets: Bools
    coverage: float
    rows: Ints | None = None
    groups: Ints | None = None
    refitted: bool = False
    positive: Any = None
    threshold: float | None = None
    prevalence: float | None = None
    pooled: tuple[Any, ...] = ()
    prob: float = 0.9
    class_order: Labels | None = None
    group_names: Labels | None = None
    folds: Ints | None = None
    fold_priors: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Metrics of each model.

        Returns
        -------
        scores : DataFrame
            Indexed by model, with `log_loss`, `accuracy`, `auc` (macro-averaged one-vs-rest), `overconfidence` (mean
            confidence minus accuracy) and `calibration_error`. Only bayesnb has `set_coverage` and `set_size`.
            An ordered target adds `ranked_probability_score`.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> float(evaluation.scores.loc["bayesnb", "auc"])
        1.0
        """
        draws = {
            name: metrics.compute_scores(predictions, self.labels, self._ordered_indices, self.bootstrap)
            for name, predictions in self._predictions.items()
        }
        draws[MODEL_NAME]["set_coverage"] = self.bootstrap.compute_mean(self._is_covered)
        draws[MODEL_NAME]["set_size"] = self.bootstrap.compute_mean(
            self.sets.sum(axis=1, dtype=float), pseudo_bounds=(1, len(self.classes))
        )
        return _build_metric_table(draws, self.prob)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Paired differences from the baselines: the metrics of bayesnb minus those of each baseline.

        Returns
        -------
        differences : DataFrame
            Indexed by baseline, with the metrics that the baselines have in `scores`.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> probabilities = {"bayesnb": proba, "uniform": np.full((4, 2), 0.5)}
        >>> evaluation = Evaluation("a test set", classes, labels, probabilities, proba > 0.25, 0.9)
        >>> float(evaluation.differences.loc["uniform", "accuracy"])
        0.25
        """
        model, order = self._predictions[MODEL_NAME], self._ordered_indices
        draws = {
            name: metrics.compute_paired_differences(model, baseline, self.labels, order, self.bootstrap)
            for name, baseline in self._predictions.items()
            if name != MODEL_NAME
        }
        return _build_metric_table(draws, self.prob)

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """One-vs-rest metrics of bayesnb for each class.

        Returns
        -------
        by_class : DataFrame
            Indexed by class, with `rows` (the support), `auc`, `sensitivity`, `specificity`, `ppv`, `npv`, `brier`,
            `set_coverage`, `observed_expected_ratio`, `calibration_intercept`, `calibration_slope` and `pooled`.
            Undefined metrics are NaN. Ordered classes are listed in their order.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> evaluation.by_class["sensitivity"].tolist()
        [0.5, 1.0]
        """
        rows = [build_metric_row(self._compute_class_metrics(class_index)) for class_index in range(len(self.classes))]
        table = pd.DataFrame(rows, pd.Index(self.classes, name="class"))
        table.insert(0, "rows", np.bincount(self.labels, minlength=len(self.classes)))
        return table.assign(pooled=table.index.isin(self.pooled)).iloc[self.display_order]

    @cached_property
    def by_group(self) -> pd.DataFrame:
        """Metrics of bayesnb within each group, such as each site of an external validation.

        Returns
        -------
        by_group : DataFrame
            Indexed by group, with `rows` and the metrics of `scores`. If there is a positive class, also its
            `calibration_intercept`, `calibration_slope` and `observed_expected_ratio`. The intervals treat a group's
            rows as independent. Without groups, the table is empty.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation(
        ...     "a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9, groups=np.array([0, 1, 0, 1])
        ... )
        >>> evaluation.by_group["accuracy"].tolist()
        [1.0, 0.5]
        """
        if self.groups is None:
            return pd.DataFrame(index=pd.Index([], name="group"))
        names, groups = zip(*iter_groups(self), strict=True)
        table = pd.DataFrame([group._summarise_group() for group in groups])
        table.index = pd.Index(list(names), name="group", tupleize_cols=False)
        table.insert(0, "rows", [len(group.labels) for group in groups])
        return table

    def compute_net_benefit(self, thresholds: Any = None, *, label: Any = None) -> pd.DataFrame:
        """Compute a decision curve: the net benefit of treating the rows whose risk reaches each threshold.

        The net benefit at threshold t is the proportion of true positives, minus t / (1 - t) times that of false
        positives. Treating no row has a net benefit of 0. If `prevalence` is set, the rows are weighted to it.

        Parameters
        ----------
        thresholds : array-like, optional
            Probabilities in (0, 1). By default, 0.01 to 0.99.
        label : class label, optional
            The class that is treated. Defaults to `positive`.

        Returns
        -------
        curve : DataFrame
            Indexed by threshold, with the model's `net_benefit`, its `lower` and `upper` bounds, and `treat_all`.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> evaluation.compute_net_benefit([0.5], label="yes")["net_benefit"].tolist()
        [0.25]
        """
        probabilities, is_member = self._get_class_outcomes(label)
        thresholds, weights = _validate_thresholds(thresholds), self._population_weights
        draws = metrics.compute_net_benefit(probabilities, is_member, thresholds, weights, self.bootstrap)
        rows = [summarise_draws(threshold_draws, self.prob) for threshold_draws in draws]
        table = pd.DataFrame(rows, pd.Index(thresholds, name="threshold"), ["net_benefit", "lower", "upper"])
        prevalence = np.average(is_member, weights=weights)
        return table.assign(treat_all=prevalence - (1 - prevalence) * thresholds / (1 - thresholds))

    def compute_calibration_curve(self, label: Any = None) -> pd.DataFrame:
        """Compute a smooth calibration curve, by logistic regression on a spline of the predicted log odds.

        Parameters
        ----------
        label : class label, optional
            The class whose probability is assessed. Defaults to `positive`.

        Returns
        -------
        curve : DataFrame
            Indexed by `predicted` probability, over the range of the predictions, with the `observed` proportion and
            the `lower` and `upper` bounds of its pointwise band.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> evaluation.compute_calibration_curve("yes").columns.tolist()
        ['observed', 'lower', 'upper']
        """
        return calibration.compute_calibration_curve(*self._get_class_outcomes(label), self.bootstrap, self.prob)

    def rank_rows(self, model_name: str, class_index: int) -> Ranking:
        """Return the ranking that defines a model's ROC curve and AUC for one class.

        Parameters
        ----------
        model_name : str
            A key of `probabilities`.
        class_index : int
            Index of the class in `classes`.

        Returns
        -------
        ranking : Ranking
            Its `compute_roc_curve()` returns the false and true positive rates.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> false_positive_rates, true_positive_rates = evaluation.rank_rows("bayesnb", 1).compute_roc_curve()
        >>> round(float(np.trapezoid(true_positive_rates, false_positive_rates)), 6)
        1.0
        """
        return Ranking.from_folds(
            self.probabilities[model_name], self.labels, class_index, self.folds, self.fold_priors.get(model_name)
        )

    def get_class_metrics(self, class_index: int) -> pd.Series:
        """Return the row of `by_class` for one class.

        Parameters
        ----------
        class_index : int
            Index of the class in `classes`.

        Returns
        -------
        metrics : Series
            The class's metrics and their intervals.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> float(evaluation.get_class_metrics(0)["sensitivity"])
        0.5
        """
        return self.by_class.iloc[self.display_order.tolist().index(class_index)]

    @property
    def display_order(self) -> Ints:
        """Indices into `classes`, in the target's order if it has one."""
        return np.arange(len(self.classes)) if self._ordered_indices is None else self._ordered_indices

    @property
    def has_sites(self) -> bool:
        """Whether the groups are few and large enough for `by_group` to be printed."""
        group_count = 0 if self.groups is None else len(np.unique(self.groups))
        return 1 < group_count <= min(MAX_PRINTED_GROUPS, len(self.labels) / MIN_PRINTED_GROUP_SIZE)

    @property
    def positive_index(self) -> int | None:
        """Index of `positive` in `classes`, or None if there is no positive class."""
        return None if self.positive is None else self.classes.tolist().index(self.positive)

    @cached_property
    def calls(self) -> Ints:
        """Predicted classes of bayesnb, using `threshold` if it is set and otherwise the most probable class.

        Returns
        -------
        calls : ndarray of shape (n_predictions,)
            Indices into `classes`.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> evaluation.calls.tolist()
        [0, 1, 1, 1]
        """
        probabilities = self.probabilities[MODEL_NAME].copy()
        if self.threshold is not None:
            is_above_threshold = probabilities[:, self.positive_index] >= self.threshold
            probabilities[:, self.positive_index] = np.where(is_above_threshold, np.inf, -np.inf)
        return probabilities.argmax(axis=1)

    @cached_property
    def bootstrap(self) -> BayesianBootstrap:
        """Bootstrap weights of the intervals. A group, or a row that was tested repeatedly, is a single unit."""
        row_indices = np.arange(len(self.labels)) if self.rows is None else self.rows
        if self.groups is None:
            return BayesianBootstrap.from_groups(row_indices, self.refitted)
        row_scores = rank_within_classes(self.probabilities[MODEL_NAME], self.labels)
        return BayesianBootstrap.from_groups(self.groups, self.refitted, row_scores)

    def __str__(self) -> str:
        row_count = len(self.labels if self.rows is None else np.unique(self.rows))
        sections = [
            f"{row_count:,} rows, evaluated by {self.method}. "
            f"Target set coverage: {self.coverage:.0%}. Intervals: {format_mass(self.prob)}.\n"
            + _format_metric_table(self.scores).T.to_string()
        ]
        if len(self.differences):
            sections.append(
                f"Paired differences ({MODEL_NAME} minus baseline):\n"
                f"{_format_metric_table(self.differences).T.to_string()}"
            )
        by_class = _format_metric_table(self.by_class)
        by_class = (
            by_class.T if len(by_class) <= MAX_PRINTED_CLASSES else by_class[["auc", "sensitivity", "set_coverage"]]
        )
        sections.append(f"One-vs-rest metrics. {self.rule}\n{by_class.rename_axis(columns=None).to_string()}")
        if self.has_sites:
            by_group = _format_metric_table(self.by_group).filter(["auc", "log_loss", *GROUP_CALIBRATION_METRICS])
            sections.append(f"By group:\n{self.by_group[['rows']].join(by_group).rename_axis(None).to_string()}")
        if self.pooled:
            sections.append(
                f"Classes with too few rows for per-class set calibration were pooled: {format_list(self.pooled)}."
            )
        return "\n\n".join(sections)

    @property
    def rule(self) -> str:
        """Description of the decision rule and of the assumed prevalence.

        Returns
        -------
        rule : str
            One or two sentences.

        Examples
        --------
        >>> import numpy as np
        >>> from bayesnb import Evaluation
        >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.2, 0.8]])
        >>> classes, labels = np.array(["no", "yes"]), np.array([0, 0, 1, 1])
        >>> evaluation = Evaluation("a test set", classes, labels, {"bayesnb": proba}, proba > 0.25, 0.9)
        >>> evaluation.rule
        'The most probable class is predicted.'
        """
        rule = "The most probable class is predicted."
        if self.threshold is not None:
            rule = f"Class {format_value(self.positive)} is predicted at a probability of {self.threshold:.3g} or more."
        if self.prevalence is not None:
            rule += f" Predictive values assume a prevalence of {100 * self.prevalence:.3g}%."
        return rule

    @property
    def _is_covered(self) -> Bools:
        return self.sets[np.arange(len(self.labels)), self.labels]

    @property
    def _ordered_indices(self) -> Ints | None:
        return None if self.class_order is None else find_indices(self.class_order, self.classes)

    @cached_property
    def _predictions(self) -> dict[str, metrics.Predictions]:
        return {
            name: metrics.Predictions(probabilities, [self.rank_rows(name, index) for index in np.unique(self.labels)])
            for name, probabilities in self.probabilities.items()
        }

    @property
    def _population_weights(self) -> Floats | None:
        """(row,) weights under which the positive class has the proportion `prevalence`, if that is set."""
        if self.prevalence is None:
            return None
        is_positive = self.labels == self.positive_index
        return np.where(is_positive, self.prevalence / is_positive.sum(), (1 - self.prevalence) / (~is_positive).sum())

    def _get_class_outcomes(self, label: Any) -> tuple[Floats, Bools]:
        """Return the (row,) probabilities of `label`, or else of the positive class, and which rows belong to it."""
        if label is None and self.positive is None:
            raise InputError(f"The evaluation has no positive class. Set label to one of {format_list(self.classes)}.")
        (class_index,) = get_class_indices(self.classes, [self.positive if label is None else label])
        return self.probabilities[MODEL_NAME][:, class_index], self.labels == class_index

    def _select_rows(self, mask: Bools) -> Evaluation:
        """Return bayesnb's predictions for the rows in `mask`, without groups."""
        return replace(
            self,
            labels=self.labels[mask],
            probabilities={MODEL_NAME: self.probabilities[MODEL_NAME][mask]},
            sets=self.sets[mask],
            rows=None if self.rows is None else self.rows[mask],
            groups=None,
            folds=None if self.folds is None else self.folds[mask],
        )

    def _summarise_group(self) -> pd.Series:
        scores = self.scores.loc[MODEL_NAME]
        if self.positive_index is None:
            return scores
        return pd.concat([scores, build_metric_row(self._compute_calibration_metrics(self.positive_index))])

    def _compute_class_metrics(self, class_index: int) -> dict[str, calibration.Estimate]:
        bootstrap, probabilities = self.bootstrap, self.probabilities[MODEL_NAME][:, class_index]
        is_member, is_predicted_positive = self.labels == class_index, self.calls == class_index
        if (weights := self._population_weights) is None:
            ppv = bootstrap.compute_mean(is_member, is_predicted_positive)
            npv = bootstrap.compute_mean(~is_member, ~is_predicted_positive)
        else:
            ppv, npv = metrics.compute_predictive_values(is_predicted_positive, is_member, weights, bootstrap)
        draws = {
            "auc": self.rank_rows(MODEL_NAME, class_index).compute_auc(bootstrap),
            "sensitivity": bootstrap.compute_mean(is_predicted_positive, is_member),
            "specificity": bootstrap.compute_mean(~is_predicted_positive, ~is_member),
            "ppv": ppv,
            "npv": npv,
            "brier": bootstrap.compute_mean((probabilities - is_member) ** 2),
            "set_coverage": bootstrap.compute_mean(self._is_covered, is_member),
        }
        estimates = {name: summarise_draws(metric_draws, self.prob) for name, metric_draws in draws.items()}
        return estimates | self._compute_calibration_metrics(class_index)

    def _compute_calibration_metrics(self, class_index: int) -> dict[str, calibration.Estimate]:
        arguments = self.probabilities[MODEL_NAME][:, class_index], self.labels == class_index, self.bootstrap
        ratio_draws = calibration.compute_observed_expected_ratio(*arguments)
        return {
            "observed_expected_ratio": summarise_draws(ratio_draws, self.prob),
            "calibration_intercept": calibration.compute_calibration_intercept(*arguments, self.prob),
            "calibration_slope": calibration.compute_calibration_slope(*arguments, self.prob),
        }


def _validate_thresholds(thresholds: Any) -> Floats:
    values = DEFAULT_THRESHOLDS if thresholds is None else np.atleast_1d(thresholds)
    if not (values.ndim == 1 and values.size and values.dtype.kind == "f" and ((values > 0) & (values < 1)).all()):
        raise InputError(
            f"thresholds must be probabilities strictly between 0 and 1, such as [0.05, 0.1]; "
            f"got {format_list(values.ravel().tolist()) or 'none'}."
        )
    return values


def format_metric(row: Mapping[str, float], metric: str, format_spec: str = "z.3f") -> str:
    """Format a metric from a table row with its interval. Return an empty string if it is NaN.

    >>> format_metric({"auc": 0.861, "auc_lower": 0.75, "auc_upper": 0.93}, "auc", ".2f")
    '0.86 (0.75 to 0.93)'
    """
    if np.isnan(row[metric]):
        return ""
    estimate, lower, upper = (format(row[metric + suffix], format_spec) for suffix in ("", "_lower", "_upper"))
    return f"{estimate} ({lower} to {upper})"


def _build_metric_table(draws: Mapping[str, Mapping[str, Floats]], prob: float) -> pd.DataFrame:
    rows = [
        build_metric_row({score: summarise_draws(values, prob) for score, values in model_draws.items()})
        for model_draws in draws.values()
    ]
    return pd.DataFrame(rows, list(draws))


def _format_metric_table(table: pd.DataFrame) -> pd.DataFrame:
    metric_names = [name for name in table if f"{name}_lower" in table]
    return pd.DataFrame({name: table.apply(format_metric, axis=1, metric=name) for name in metric_names})


def iter_groups(evaluation: Evaluation) -> Iterator[tuple[Any, Evaluation]]:
    """Yield each group's name, and the evaluation of its rows, which takes them as independent."""
    for code in () if evaluation.groups is None else np.unique(evaluation.groups):
        name = code if evaluation.group_names is None else evaluation.group_names[code]
        yield name, evaluation._select_rows(evaluation.groups == code)
