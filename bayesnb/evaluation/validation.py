"""Evaluate a model by cross-validation against baselines, or on a held-out set."""

from typing import Any

import numpy as np

from bayesnb.data.inputs import factorise_groups
from bayesnb.data.setting_keys import get_class_indices
from bayesnb.data.validation import check_index_alignment, read_labels
from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.baselines import BASELINES, BaselineFeatures
from bayesnb.evaluation.refits import CrossValidationPlan
from bayesnb.evaluation.result import MODEL_NAME, Evaluation
from bayesnb.evaluation.rows import as_table, get_detected_groups, get_row_index, select_rows
from bayesnb.evaluation.splits import DEFAULT_FOLD_COUNT
from bayesnb.fitting.settings import validate_probability
from bayesnb.inspection.models import get_fit
from bayesnb.utils.arrays import Ints, Labels
from bayesnb.utils.exceptions import InputError, format_list


def evaluate(
    model: BayesianNB,
    X: Any,
    y: Any,
    folds: Any = DEFAULT_FOLD_COUNT,
    coverage: float = 0.9,
    *,
    groups: Any = None,
    positive: Any = None,
    threshold: float | None = None,
    prevalence: float | None = None,
    per_class: bool = True,
    prob: float = 0.9,
) -> Evaluation:
    """Cross-validate a model, with naive Bayes and logistic regression baselines on the same columns and splits.

    Parameters
    ----------
    model : BayesianNB
        The estimator to clone for each fold. It does not need to be fitted.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Input data.
    y : array-like of shape (n_samples,)
        Class labels.
    folds : int, scikit-learn splitter or list of (train, test) indices, default=5
        The cross-validation splits. An integer gives that many stratified folds.
    coverage : float, default=0.9
        Target coverage of the prediction sets, in (0, 1).
    groups : array-like of shape (n_samples,), optional
        Subject, site or batch of each row. No group is split between training and test sets. Defaults to the groups
        that `fit` would detect.
    positive : class label, optional
        The positive class. With two classes, defaults to the minority class.
    threshold : float, optional
        Probability at or above which `positive` is predicted. By default, the most probable class is predicted.
    prevalence : float, optional
        Prevalence of `positive` in the target population, for PPV and NPV. Defaults to the prevalence in `y`.
    per_class : bool, default=True
        Whether the prediction sets have class-conditional coverage, as in `BayesianNB.predict_set`.
    prob : float, default=0.9
        Probability mass of every interval, in (0, 1).

    Returns
    -------
    evaluation : Evaluation
        The out-of-fold predictions and their metrics.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, evaluate
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> evaluation = evaluate(BayesianNB(random_state=0), X, y, folds=2)
    >>> evaluation.scores.index.tolist()
    ['bayesnb', 'naive Bayes', 'logistic regression']
    """
    coverage, prob = validate_probability("coverage", coverage), validate_probability("prob", prob)
    plan = CrossValidationPlan.from_data(model, X, y, folds, groups)
    return cross_validate(
        plan, coverage, per_class, prob, positive=positive, threshold=threshold, prevalence=prevalence
    )


def cross_validate(
    plan: CrossValidationPlan, coverage: float = 0.9, per_class: bool = True, prob: float = 0.9, **options: Any
) -> Evaluation:
    """Run `evaluate` on a prepared plan. `options` holds `positive`, `threshold` and `prevalence`."""
    table, labels = plan.table, plan.labels
    test_indices = np.concatenate([test for _, test in plan.splits])
    decision_options = _validate_decision_options(plan.classes, labels[test_indices], **options)

    probabilities: dict[str, list[Any]] = {name: [] for name in (MODEL_NAME, *BASELINES)}
    fold_priors: dict[str, list[Any]] = {name: [] for name in probabilities}
    sets = []
    pooled: set[Any] = set()
    with plan.fit_subsets([train for train, _ in plan.splits], "Cross-validating") as fitted_models:
        for fitted, (train, test) in zip(fitted_models, plan.splits, strict=True):
            probabilities[MODEL_NAME].append(fitted.predict_proba(select_rows(table, test)))
            fold_priors[MODEL_NAME].append(get_fit(fitted).class_proportions)
            sets.append(fitted.sets_from(probabilities[MODEL_NAME][-1], coverage, per_class))
            pooled.update(fitted.pooled_classes(coverage).tolist() if per_class else ())
            features = BaselineFeatures.from_table(fitted, table)
            for name, predict_baseline in BASELINES.items():
                probabilities[name].append(predict_baseline(features[train], labels[train], features[test]))
                fold_priors[name].append(np.bincount(labels[train]) / len(train))

    order = test_indices.argsort(kind="stable")
    row_indices = test_indices[order]
    return Evaluation(
        method=plan.method,
        classes=plan.classes,
        labels=labels[row_indices],
        probabilities={name: np.concatenate(fold_values)[order] for name, fold_values in probabilities.items()},
        sets=np.concatenate(sets)[order],
        coverage=coverage,
        rows=row_indices,
        groups=None if plan.groups is None else plan.groups[row_indices],
        refitted=len(plan.splits) > 1,
        pooled=tuple(sorted(pooled)),
        prob=prob,
        class_order=plan.class_order,
        group_names=plan.group_names,
        folds=np.repeat(np.arange(len(plan.splits)), [len(test) for _, test in plan.splits])[order],
        fold_priors={name: np.array(priors) for name, priors in fold_priors.items()},
        **decision_options,
    )


def evaluate_held_out(
    model: BayesianNB,
    X: Any,
    y: Any,
    coverage: float = 0.9,
    *,
    groups: Any = None,
    positive: Any = None,
    threshold: float | None = None,
    prevalence: float | None = None,
    per_class: bool = True,
    prob: float = 0.9,
) -> Evaluation:
    """Evaluate a fitted model on labelled data that was not used for training.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        Input data.
    y : array-like of shape (n_samples,)
        Class labels.
    coverage : float, default=0.9
        Target coverage of the prediction sets, in (0, 1).
    groups : array-like of shape (n_samples,), optional
        Subject, site or batch of each row; the intervals resample groups. Defaults to the column
        `model.group_column_`, if X has it.
    positive : class label, optional
        The positive class. With two classes, defaults to the minority class.
    threshold : float, optional
        Probability at or above which `positive` is predicted. By default, the most probable class is predicted.
    prevalence : float, optional
        Prevalence of `positive` in the target population, for PPV and NPV. Defaults to the prevalence in `y`.
    per_class : bool, default=True
        Whether the prediction sets have class-conditional coverage, as in `BayesianNB.predict_set`.
    prob : float, default=0.9
        Probability mass of every interval, in (0, 1).

    Returns
    -------
    evaluation : Evaluation
        The predictions and their metrics, without baselines.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, evaluate_held_out
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> model = BayesianNB(random_state=0).fit(X[:60], y[:60])
    >>> evaluate_held_out(model, X[60:], y[60:]).probabilities["bayesnb"].shape
    (40, 2)
    """
    check_index_alignment(X, y=y, groups=groups)
    prob, probabilities, table = validate_probability("prob", prob), model.predict_proba(X), as_table(X)
    unique_labels, codes = read_labels(y, get_row_index(table))
    labels = get_class_indices(model.classes_, unique_labels)[codes]
    decision_options = _validate_decision_options(model.classes_, labels, positive, threshold, prevalence)
    groups = get_detected_groups(model, table) if groups is None else groups
    group_ids, group_names = (None, None) if groups is None else factorise_groups(groups, get_row_index(table))
    return Evaluation(
        method="held-out validation",
        classes=model.classes_,
        labels=labels,
        probabilities={MODEL_NAME: probabilities},
        sets=model.sets_from(probabilities, coverage, per_class),
        coverage=coverage,
        rows=np.arange(len(labels)),
        groups=group_ids,
        pooled=tuple(model.pooled_classes(coverage).tolist()) if per_class else (),
        prob=prob,
        class_order=model.class_order_,
        group_names=None if group_names is None else group_names.to_numpy(),
        **decision_options,
    )


def _validate_decision_options(
    classes: Labels, labels: Ints, positive: Any, threshold: Any, prevalence: Any
) -> dict[str, Any]:
    """Validate `positive`, `threshold` and `prevalence`. With two classes, `positive` defaults to the minority."""
    class_counts = np.bincount(labels, minlength=len(classes))
    if positive is not None:
        class_index = get_class_indices(classes, [positive])[0]
    elif len(classes) == 2:
        class_index = 0 if class_counts[0] < class_counts[1] else 1
    elif threshold is None and prevalence is None:
        return {}
    else:
        raise InputError(
            f"threshold and prevalence require a positive class. Set positive to one of {format_list(classes)}."
        )
    if prevalence is not None and class_counts[class_index] in (0, len(labels)):
        raise InputError(
            f"prevalence={prevalence} requires positive and negative samples in y; "
            f"got {class_counts[class_index]} of class {format_list([classes[class_index]])} "
            f"and {len(labels) - class_counts[class_index]} of other classes."
        )
    return {
        "positive": classes.tolist()[class_index],
        "threshold": None if threshold is None else validate_probability("threshold", threshold),
        "prevalence": None if prevalence is None else validate_probability("prevalence", prevalence),
    }
