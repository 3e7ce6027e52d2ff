"""The estimator: a thin shell that validates arguments, calls the layers below, and labels the results."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayesnb import persistence
from bayesnb.data.class_order import check_class_lists
from bayesnb.data.inputs import factorise_groups
from bayesnb.data.validation import align_columns, check_index_alignment, is_dask
from bayesnb.diagnostics.result import Diagnostics
from bayesnb.export import approximate, description, idata, loo, parameters, prior_ranges, pymc_models, summary
from bayesnb.export.columns import get_supports, tabulate_censoring_directions
from bayesnb.export.prior_predictive import sample_prior_predictive
from bayesnb.families import DEFAULT_SPARSE_FAMILY
from bayesnb.fitting import distributed, pipeline, training
from bayesnb.fitting.preview import Preview
from bayesnb.fitting.result import Fit
from bayesnb.fitting.settings import Settings, validate_integer, validate_probability
from bayesnb.fitting.training import TrainingInput
from bayesnb.inference.settings import SamplerSettings
from bayesnb.inspection import column_distributions, measurement, methods, sensitivity
from bayesnb.inspection.models import is_training_table
from bayesnb.inspection.prevalence import estimate_prevalences
from bayesnb.prediction import decisions, density, explanation, labelled, probabilities
from bayesnb.prediction.distributed import compute_accuracy, predict_partitions
from bayesnb.prediction.groups import predict_group_probabilities
from bayesnb.preprocessing.encoding import EncodedTable, decode_rows, encode_input
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.proportions import ClassPrior
from bayesnb.utils.arrays import Bools, Floats, Labels
from bayesnb.utils.exceptions import InputError, emit_warning
from bayesnb.utils.parallel import use_threads


class BayesianNB(ClassifierMixin, BaseEstimator):
    """Bayesian naive Bayes, whose predictions average over posterior draws.

    By default, the naive Bayes base is stacked with further sources of evidence that model dependence between columns.

    Parameters
    ----------
    families : "auto", None, str or dict, default="auto"
        "auto" selects each numeric column's family by likelihood, detects point masses, and corrects the density with
        a Pólya tree. None makes every numeric column Gaussian. A dict maps column names to "gaussian", "lognormal",
        "power", "student_t", "count", "ordinal", "categorical", "multinomial", "time_of_day", "angle",
        "multi_select" or "auto"; its key "*" stands for the remaining numeric columns.
    class_prior : dict or list, optional
        Class proportions or ratios in the target population.
    class_prior_strength : float, optional
        Prior sample size of `class_prior`. None means that it is known exactly.
    priors : dict, optional
        Informative priors, as `{column: {class: Belief}}`.
    dependence : {"auto", "none", "learn"}, default="auto"
        Whether to model dependence between columns. "auto" does, unless `calibrate` is False.
    calibrate : bool, default=True
        Whether to learn stacking weights for the evidence. False applies Bayes' rule with a weight of 1.
    sampler : {"collapsed", "full"}, default="collapsed"
        Whether to marginalise the class parameters before NUTS runs, which is much faster.
    draws : int, default=1000
        Posterior draws per chain.
    chains : int, default=4
        Number of chains.
    tune : int, default=150
        Warm-up iterations per chain.
    target_accept : float, default=0.8
        Target acceptance rate of NUTS.
    random_state : int, RandomState or Generator, optional
        An integer gives the same fit on any number of cores.
    n_jobs : int, optional
        Number of threads. None means one per core.
    progress : bool, optional
        Whether to show a progress bar. None shows it for long fits in a terminal or a notebook.
    gaps : {"ignore", "informative"}, default="ignore"
        Whether missing values are marginalised out, or missingness is evidence about the class.
    weight_type : {"auto", "frequency", "sampling"}, default="auto"
        The meaning of `sample_weight`. A "frequency" is a number of independent observations, and so is each duplicate
        row. A "sampling" weight, from a survey or from class balancing, is relative, and never adds to the sample size.
        "auto" takes the weights as frequencies if they are counts of rows that can repeat by chance.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Sorted class labels.
    class_order_ : ndarray of shape (n_classes,) or None
        The class labels in ascending order, if `y` was an ordered categorical.
    class_count_ : ndarray of shape (n_classes,)
        Total sample weight of each class.
    target_name_ : str or None
        Name of `y`, if it had one.
    n_features_in_ : int
        Number of columns in the training table.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if the table had any.
    notes_ : dict
        User-defined metadata, which `save` stores.

    Examples
    --------
    >>> model = BayesianNB(random_state=0).fit([[171, 56], [168, 48], [175, 55], [165, 50]], ["M", "F", "M", "F"])
    >>> model.predict([[169, 49]]).tolist()
    ['F']
    >>> model.predict_interval([[169, 49]]).shape
    (1, 2, 2)
    """

    def __init__(
        self,
        families: str | Mapping[Any, str] | None = "auto",
        class_prior: Mapping[Any, float] | Sequence[float] | None = None,
        class_prior_strength: float | None = None,
        priors: Mapping[Any, Any] | None = None,
        dependence: str = "auto",
        calibrate: bool = True,
        sampler: str = "collapsed",
        draws: int = SamplerSettings.draws,
        chains: int = SamplerSettings.chains,
        tune: int = SamplerSettings.tune,
        target_accept: float = SamplerSettings.target_accept,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        gaps: str = "ignore",
        weight_type: str = "auto",
    ) -> None:
        self.families = families
        self.class_prior = class_prior
        self.class_prior_strength = class_prior_strength
        self.priors = priors
        self.dependence = dependence
        self.calibrate = calibrate
        self.sampler = sampler
        self.draws = draws
        self.chains = chains
        self.tune = tune
        self.target_accept = target_accept
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress
        self.gaps = gaps
        self.weight_type = weight_type

    notes_: dict[str, Any]  # user-defined metadata, which `save` stores

    # Fitting

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Sample the posterior.

        X may be a NumPy, pandas, Polars, Arrow or Dask table, or a sparse matrix of counts.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.
        groups : array-like of shape (n_samples,), optional
            Group labels, such as patient identifiers. Rows of one group are treated as dependent.

        Returns
        -------
        BayesianNB
            The fitted estimator.

        Examples
        --------
        >>> X, y = [[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"]
        >>> BayesianNB(random_state=0).fit(X, y).classes_.tolist()
        ['a', 'b']
        """
        settings = self._validate_settings()
        with self._use_threads():
            training_data = (distributed.read_dask_table if is_dask(X) else training.read_training_table)(
                TrainingInput(X, y, sample_weight, groups), settings
            )
            pipeline.require_two_classes(training_data.summary)
            return self._warn_and_set_fit(pipeline.fit_model(training_data, settings))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Add rows to those seen so far, and sample the posterior again.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels.
        classes : array-like, optional
            All class labels, including those that have no rows yet.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.
        groups : array-like of shape (n_samples,), optional
            Group labels, such as patient identifiers. Rows of one group are treated as dependent.

        Returns
        -------
        BayesianNB
            The fitted estimator.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.partial_fit([[5.1]], ["b"]).class_count_.tolist()
        [2.0, 3.0]
        """
        settings = self._validate_settings()
        previous = self._fit.require_training_rows("partial_fit").training if self.__sklearn_is_fitted__() else None
        with self._use_threads():
            training_data = training.append_batch(
                previous, TrainingInput(X, y, sample_weight, groups), classes, settings
            )
            return self._warn_and_set_fit(pipeline.fit_model(training_data, settings))

    def fit_batches(self, batches: Callable[[], Iterable[tuple[Any, ...]]]) -> Self:
        """Fit to a table that is too large for memory, in one pass and one sampler run.

        Parameters
        ----------
        batches : callable
            Returns an iterable of `(X, y)`, `(X, y, sample_weight)` or `(X, y, sample_weight, groups)`.

        Returns
        -------
        BayesianNB
            The fitted estimator.

        Examples
        --------
        >>> X, y = [[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"]
        >>> BayesianNB(random_state=0).fit_batches(lambda: [(X[:3], y[:3]), (X[3:], y[3:])]).class_count_.tolist()
        [2.0, 2.0]
        """
        settings = self._validate_settings()
        with self._use_threads():
            training_data = training.read_training_batches(batches, settings)
            pipeline.require_two_classes(training_data.summary)
            return self._warn_and_set_fit(pipeline.fit_model(training_data, settings))

    @property
    def can_stream(self) -> bool:
        """Whether the settings support batches and Dask tables."""
        return not self._validate_settings().needs_full_sampler

    def preview(self, X: Any, y: Any, groups: Any = None) -> Preview:
        """Infer the schema and the groups of a table without sampling.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Group labels, such as patient identifiers. Rows of one group are treated as dependent.

        Returns
        -------
        Preview
            The `columns` that a fit would use, its `groups` and its `findings`.

        Examples
        --------
        >>> X, y = [[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"]
        >>> BayesianNB().preview(X, y).columns
        ('x0',)
        """
        with self._use_threads():
            return Preview.from_input(TrainingInput(X, y, groups=groups), self._validate_settings())

    def sample_prior_predictive(self, X: Any, y: Any) -> xr.DataTree:
        """Simulate tables from the priors, to check them before a fit.

        The table determines only the columns' families and scales, and the class and missing values of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        xarray.DataTree
            The groups `prior`, `prior_predictive` and `observed_data`, for ArviZ.

        Examples
        --------
        >>> X, y = [[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"]
        >>> BayesianNB(random_state=0).sample_prior_predictive(X, y)["prior_predictive"]["x0"].shape
        (4, 1000, 4)
        """
        with self._use_threads():
            return sample_prior_predictive(TrainingInput(X, y), self._validate_settings())

    def with_class_prior(self, class_prior: Any, strength: float | None = None) -> Self:
        """Return a copy for a population with other class proportions, without sampling again.

        Parameters
        ----------
        class_prior : dict or list
            Class proportions or ratios in the target population.
        strength : float, optional
            Prior sample size of `class_prior`. None means that it is known exactly.

        Returns
        -------
        BayesianNB
            A fitted copy.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.with_class_prior({"a": 0, "b": 1}).predict([[1.2]]).tolist()
        ['b']
        """
        fit, shifted = self._get_fit(), copy.copy(self)
        check_class_lists(class_prior, fit.classes, fit.class_order, "class_prior")
        shifted.class_prior, shifted.class_prior_strength = class_prior, strength
        shifted._set_fit(
            fit.with_class_prior(ClassPrior.from_settings(class_prior, strength, fit.classes)), self.notes_
        )
        return shifted

    # Predicting

    def predict_proba(self, X: Any) -> Floats:
        """Compute the posterior mean of the class probabilities.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Classes are ordered as in `classes_`.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict_proba([[1.2]]).round().tolist()
        [[1.0, 0.0]]
        """
        if is_dask(X):
            return predict_partitions(X, self.predict_proba, self._get_fit().classes, per_class=True)
        return self._compute_mean_proba(X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Compute the logarithm of `predict_proba`, which stays finite where that underflows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Classes are ordered as in `classes_`.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict_log_proba([[1.2]]).shape
        (1, 2)
        """
        if is_dask(X):
            return predict_partitions(X, self.predict_log_proba, self._get_fit().classes, per_class=True)
        rows = self._encode_rows(X).rows
        with self._use_threads():
            return self._fit.posterior.compute_log_mean(rows)

    def predict_cumulative_proba(self, X: Any) -> Floats:
        """Compute P(y ≤ k) for each class k of an ordered target.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Classes are ordered as in `class_order_`, so the last column is 1.

        Examples
        --------
        >>> stages = pd.Categorical(["mild", "mild", "grave", "grave"], ["mild", "grave"], ordered=True)
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], stages)
        >>> model.predict_cumulative_proba([[5.2]]).round().tolist()
        [[0.0, 1.0]]
        """
        return self._get_fit().accumulate_probabilities(self._compute_mean_proba(X))

    def predict(self, X: Any) -> Labels:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class labels.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict([[1.2], [5.1]]).tolist()
        ['a', 'b']
        """
        if is_dask(X):
            return predict_partitions(X, self.predict, self._get_fit().classes, per_class=False)
        return self._get_fit().classes[self.predict_proba(X).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        float
            Weighted fraction of correct predictions.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.score([[1.2], [5.1]], ["a", "a"])
        0.5
        """
        if is_dask(X):
            return compute_accuracy(self.predict(X), y, sample_weight)
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def predict_draws(self, X: Any) -> xr.DataArray:
        """Compute the class probabilities under each posterior draw.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        xarray.DataArray
            With dimensions (chain, draw, row, class).

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict_draws([[1.2]]).shape
        (4, 1000, 1, 2)
        """
        fit = self._get_fit()
        with self._use_threads():
            return labelled.build_probability_draws(fit.posterior, self._encode_rows(X), fit.classes)

    def predict_groups(self, X: Any, groups: Any, prob: float = 0.9) -> pd.DataFrame:
        """Classify each group from the pooled evidence of its rows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        groups : array-like of shape (n_samples,), optional
            Group labels, such as patient identifiers. Rows of one group are treated as dependent.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).

        Returns
        -------
        DataFrame
            By group: `prediction`, `p_<class>` with `_lower` and `_upper`, and the number of `rows`.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict_groups([[1.2], [0.9]], ["p1", "p1"])["prediction"].to_dict()
        {'p1': 'a'}
        """
        fit, encoded, prob = self._get_fit(), self._encode_rows(X), validate_probability("prob", prob)
        check_index_alignment(X, groups=groups)
        codes, names = factorise_groups(groups, encoded.index)
        with self._use_threads():
            return predict_group_probabilities(
                fit.posterior,
                fit.evidence_correlation,
                encoded.rows,
                codes,
                names,
                fit.classes,
                fit.display_order,
                prob,
            )

    def predict_interval(self, X: Any, prob: float = 0.9) -> Floats:
        """Compute equal-tailed credible intervals of the class probabilities.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).

        Returns
        -------
        ndarray of shape (n_samples, n_classes, 2)
            Lower and upper bounds.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict_interval([[1.2]], prob=0.95).shape
        (1, 2, 2)
        """
        return self.predict_with_interval(X, prob)[1]

    def predict_with_interval(self, X: Any, prob: float = 0.9) -> tuple[Floats, Floats]:
        """Compute `predict_proba` and `predict_interval` in one pass.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            Posterior means.
        intervals : ndarray of shape (n_samples, n_classes, 2)
            Lower and upper bounds.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> [array.shape for array in model.predict_with_interval([[1.2]])]
        [(1, 2), (1, 2, 2)]
        """
        prob, rows = validate_probability("prob", prob), self._encode_rows(X).rows
        with self._use_threads():
            summaries = self._fit.posterior.compute_mean_and_interval(rows, prob)
        return summaries[..., 0], summaries[..., 1:]

    def uncertainty(self, X: Any) -> pd.DataFrame:
        """Decompose the entropy of each prediction.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        DataFrame
            `total`, `aleatoric` (from class overlap) and `epistemic` (from the posterior) entropy, in nats.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.uncertainty([[3.0]]).columns.tolist()
        ['total', 'aleatoric', 'epistemic']
        """
        entropies, rows = self._summarise_draws(X, probabilities.compute_entropies)
        return pd.DataFrame(entropies, rows, ["total", "aleatoric", "epistemic"])

    def decide(self, X: Any, costs: Any = None, abstain_cost: float | None = None) -> Labels:
        """Choose the label that minimises the expected cost.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        costs : dict, DataFrame or array-like, optional
            Misclassification costs, as `costs[true][chosen]`.
        abstain_cost : float, optional
            Cost of abstaining, in the units of `costs`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class labels, with None where abstaining costs less.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.decide([[3.2]], abstain_cost=0.05).tolist()
        [None]
        """
        return self.decisions_from(self._compute_mean_proba(X), costs, abstain_cost)

    def decisions_from(self, proba: Any, costs: Any = None, abstain_cost: float | None = None) -> Labels:
        """Compute the labels of `decide` from probabilities that are already known.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes)
            Output of this model's `predict_proba`.
        costs : dict, DataFrame or array-like, optional
            Misclassification costs, as `costs[true][chosen]`.
        abstain_cost : float, optional
            Cost of abstaining, in the units of `costs`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class labels, with None where abstaining costs less.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.decisions_from([[0.7, 0.3]], costs=[[0, 1], [5, 0]]).tolist()
        ['b']
        """
        fit = self._get_fit()
        cost_matrix = decisions.read_costs(costs, fit.classes, fit.class_order)
        proba = _validate_probabilities(proba, len(fit.classes))
        return decisions.minimise_expected_cost(proba, fit.classes, cost_matrix, abstain_cost)

    def predict_set(self, X: Any, coverage: float = 0.9, per_class: bool = True) -> Bools:
        """Compute conformal prediction sets, calibrated by leave-one-out. Sets of ordered classes skip no class.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        coverage : float, default=0.9
            Target coverage of the prediction sets, in (0, 1).
        per_class : bool, default=True
            Whether the coverage holds within each class, or only marginally.

        Returns
        -------
        ndarray of bool of shape (n_samples, n_classes)
            Whether each class is in each row's set.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.predict_set([[3.2]]).tolist()
        [[True, True]]
        """
        return self.sets_from(self._compute_mean_proba(X), coverage, per_class)

    def sets_from(self, proba: Any, coverage: float = 0.9, per_class: bool = True) -> Bools:
        """Compute the sets of `predict_set` from probabilities that are already known.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes)
            Output of this model's `predict_proba`.
        coverage : float, default=0.9
            Target coverage of the prediction sets, in (0, 1).
        per_class : bool, default=True
            Whether the coverage holds within each class, or only marginally.

        Returns
        -------
        ndarray of bool of shape (n_samples, n_classes)
            Whether each class is in each row's set.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.sets_from(model.predict_proba([[3.2]])).tolist()
        [[True, True]]
        """
        fit, coverage = self._get_fit(), validate_probability("coverage", coverage)
        return fit.compute_sets(_validate_probabilities(proba, len(fit.classes)), coverage, per_class)

    def pooled_classes(self, coverage: float = 0.9) -> Labels:
        """List the classes that have too few rows for a conformal threshold of their own.

        Parameters
        ----------
        coverage : float, default=0.9
            Target coverage of the prediction sets, in (0, 1).

        Returns
        -------
        ndarray
            Labels of the classes that share a threshold.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.pooled_classes().tolist()
        ['a', 'b']
        """
        fit = self._get_fit()
        return fit.classes[fit.calibration.find_pooled_classes(validate_probability("coverage", coverage))]

    def estimate_shares(self, X: Any, prob: float = 0.9, unknown: bool = False) -> pd.DataFrame:
        """Estimate the class prevalences in an unlabelled sample.

        The intervals include the sampling error of both the sample and the training rows. The estimate assumes that
        each class's distribution is unchanged, and a warning is emitted if the rows contradict that.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).
        unknown : bool, default=False
            Whether to add a row, "(unknown)", for samples that resemble no class.

        Returns
        -------
        DataFrame
            By class: the prevalence as `share`, with `lower` and `upper` bounds.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.estimate_shares([[1.2], [0.9], [1.1]])["share"].idxmax()
        'a'
        """
        fit, prob = self._get_fit(), validate_probability("prob", prob)
        with self._use_threads():
            return estimate_prevalences(fit, self._encode_rows(X), prob, bool(unknown))

    def score_samples(self, X: Any) -> Floats:
        """Compute the log posterior predictive density of each row.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log densities, in the data's units.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> int(model.score_samples([[1.2], [40.0]]).argmin())
        1
        """
        fit = self._get_fit()
        with self._use_threads():
            encoded = encode_input(fit.schema, X, restores_outliers=True)
            unseen_log_density = np.log(fit.novelty.get_novel_value_probabilities(encoded)).sum(axis=1)
            return (
                density.compute_log_predictive(fit.posterior, encoded.restore_outliers(), fit.class_proportions)
                + unseen_log_density
            )

    def novelty(self, X: Any) -> Floats:
        """Compute the tail probability of each row's anomaly score.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        ndarray of shape (n_samples,)
            Fraction of in-distribution rows that are at least as anomalous. Small values mark anomalies.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> int(model.novelty([[1.2], [40.0]]).argmin())
        1
        """
        fit = self._get_fit()
        with self._use_threads():
            return fit.novelty.compute_tail_probabilities(
                fit.posterior, encode_input(fit.schema, X, restores_outliers=True)
            )

    def explain(self, X: Any, prob: float = 0.9) -> pd.DataFrame:
        """Attribute each prediction to the columns.

        Evidence is in nats, relative to the mean over classes. Including the "(class prior)" entry, the totals of two
        classes differ by their log odds.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).

        Returns
        -------
        DataFrame
            By row, class and column: `evidence`, its `lower` and `upper` bounds; `wild`, which marks outliers; and
            `interacts_with`, up to three columns on whose values this column's evidence depends.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> bool(model.explain([[1.2]]).loc[(0, "a", "x0"), "evidence"] > 0)
        True
        """
        fit, prob = self._get_fit(), validate_probability("prob", prob)
        with self._use_threads():
            encoded = self._encode_rows(X)
            return explanation.build_contribution_table(fit.posterior, encoded, prob, fit.classes, fit.display_order)

    def explain_draws(self, X: Any) -> xr.DataArray:
        """Compute the contributions of `explain` under each posterior draw.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.

        Returns
        -------
        xarray.DataArray
            With dimensions (chain, draw, row, class, column).

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.explain_draws([[1.2]]).shape
        (4, 1000, 1, 2, 2)
        """
        fit = self._get_fit()
        with self._use_threads():
            return explanation.build_contribution_draws(fit.posterior, self._encode_rows(X), fit.classes)

    def next_measurement(self, X: Any, costs: Any = None) -> pd.DataFrame:
        """Rank each row's missing columns by the expected value of measuring them.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        costs : dict, DataFrame or array-like, optional
            Misclassification costs, as `costs[true][chosen]`.

        Returns
        -------
        DataFrame
            By row and column, best first: the `gain` in nats or, given `costs`, the expected reduction in cost.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.next_measurement([[float("nan")]]).index.tolist()
        [(0, 'x0')]
        """
        fit = self._get_fit()
        cost_matrix = None if costs is None else decisions.read_costs(costs, fit.classes, fit.class_order)
        with self._use_threads():
            return measurement.rank_measurements(fit.posterior, self._encode_rows(X), cost_matrix)

    def column_density(self, column: str, values: Any, draws: int | None = None) -> xr.DataArray:
        """Evaluate the class-conditional densities of one column.

        Parameters
        ----------
        column : str
            Name of a column that the model uses.
        values : array-like
            Values of the column, in the data's units. An option of a multi-select column has the probability that it
            is selected.
        draws : int, optional
            Maximum number of draws, returned as one chain. By default, all draws.

        Returns
        -------
        xarray.DataArray
            With dimensions (chain, draw, class, value). Levels, counts and point masses have probabilities.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.column_density("x0", [1.0, 2.0, 3.0]).shape
        (4, 1000, 2, 3)
        """
        draw_count = None if draws is None else validate_integer("draws", draws, 1)
        return column_distributions.compute_column_density(self._get_fit(), column, values, draw_count)

    def column_grid(self, column: str, points: int = 60) -> pd.Series:
        """Build a quadrature grid for `column_density`.

        Parameters
        ----------
        column : str
            Name of a column that the model uses.
        points : int, default=60
            Approximate number of grid points.

        Returns
        -------
        Series
            Weights by value, under which each class's densities sum to about 1. Discrete values have a weight of 1.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.column_grid("x0").index.is_monotonic_increasing
        True
        """
        point_count = validate_integer("points", points, 10)
        return column_distributions.build_column_grid(self._get_fit(), self.column_moments(), column, point_count)

    def column_moments(self) -> xr.Dataset:
        """Return up to 128 draws of the class means and standard deviations of every numeric column.

        Returns
        -------
        xarray.Dataset
            `mean` and `sd`, with dimensions (chain, draw, class, feature).

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> sorted(model.column_moments())
        ['mean', 'sd']
        """
        return self._get_cached("moments", approximate.compute_column_moments)

    def likelihood_ratios(self, column: str, values: Any = None, prob: float = 0.9) -> pd.DataFrame:
        """Compute the one-versus-rest likelihood ratios of one column's values.

        Parameters
        ----------
        column : str
            Name of a column that the model uses.
        values : array-like, optional
            By default, the column's levels or five quantiles, with its point masses and detection limit.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).

        Returns
        -------
        DataFrame
            By value and class: the `ratio`, with `lower` and `upper` bounds.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> bool(model.likelihood_ratios("x0", [1.2]).loc[(1.2, "a"), "ratio"] > 1)
        True
        """
        fit, prob = self._get_fit(), validate_probability("prob", prob)
        if values is None:
            values = column_distributions.select_typical_values(fit, self.column_moments(), column)
        return column_distributions.tabulate_likelihood_ratios(fit, column, values, prob)

    def encode(self, X: Any, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the values of the dense columns as the model reads them.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        columns : list of str, optional
            Column names. By default, all columns that the model uses.

        Returns
        -------
        DataFrame
            Encoded values, with each censored value at its limit.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.encode([["1.5"]])["x0"].tolist()
        [1.5]
        """
        schema, encoded = self._encode_columns(X, columns)
        return decode_rows(schema, encoded.rows, encoded.index)

    def censored(self, X: Any = None, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the censoring direction of each value of `encode` or `training_rows`.

        Parameters
        ----------
        X : array-like or DataFrame, optional
            Input rows. By default, those of `training_rows`.
        columns : list of str, optional
            Column names. By default, all columns that the model uses.

        Returns
        -------
        DataFrame
            -1 for a left-censored value, 1 for a right-censored one, and otherwise 0.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.censored([["<0.5"]])["x0"].tolist()
        [-1]
        """
        if X is not None:
            schema, encoded = self._encode_columns(X, columns)
            return tabulate_censoring_directions(schema, encoded.rows, encoded.index)
        fit = self._get_fit()
        sides = tabulate_censoring_directions(
            fit.schema, fit.require_training_rows("Showing the data").loo_evidence.rows
        )
        return sides if columns is None else sides.iloc[:, [fit.schema.get_column_index(name) for name in columns]]

    # Inspecting the fit

    @property
    def diagnostics_(self) -> Diagnostics:
        """Convergence diagnostics and the findings of the fit."""
        return self._get_fit().diagnostics

    @property
    def families_(self) -> dict[str, str]:
        """The distribution family of each column in use."""
        schema = self._get_fit().schema
        ordinary = {column.name: (column.input_family or column.family).name for column in schema.columns}
        return ordinary | dict.fromkeys(schema.vocabulary, DEFAULT_SPARSE_FAMILY.name)

    @property
    def supports_(self) -> dict[str, str]:
        """The support of each column in use: "real", "positive", "counts", "levels" or "words"."""
        return get_supports(self._get_fit().schema)

    @property
    def levels_(self) -> dict[str, tuple[str, ...]]:
        """The levels of each categorical or ordinal text column, and the options of each multi-select column."""
        return {column.name: column.levels for column in self._get_fit().schema.columns if column.kind == "level"}

    @property
    def points_(self) -> dict[str, tuple[float, ...]]:
        """The discrete values of each numeric column: its ordinal levels or its point masses."""
        return self._get_fit().schema.discrete_values

    @property
    def group_column_(self) -> str | None:
        """The column that was inferred to identify groups, or None."""
        return self._get_fit().group_column

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's importance given the others, from `compute_feature_importance`, and at least 0."""
        from bayesnb.inspection.importance import compute_input_importances

        try:
            return self._get_cached("importances", compute_input_importances)
        except InputError as error:  # `hasattr` must be false for a model that was saved without its rows
            raise AttributeError(str(error)) from None

    @property
    def priors_(self) -> pd.DataFrame:
        """The family and priors of each column, as 90% ranges in the data's units. Defaults are at a typical scale."""
        return prior_ranges.build_prior_table(self._get_fit())

    @property
    def idata_(self) -> xr.DataTree:
        """The posterior as an ArviZ DataTree. `extend_idata` adds the expensive groups."""
        return self._get_cached("idata", idata.build_core_groups)

    def extend_idata(self) -> xr.DataTree:
        """Add the prior, the log prior, and the prior and posterior predictive groups to `idata_`.

        Returns
        -------
        xarray.DataTree
            The extended `idata_`.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> "posterior_predictive" in model.extend_idata().children
        True
        """
        if "prior" not in self.idata_.children:
            with self._use_threads():
                self.idata_.update(idata.build_extended_groups(self._fit, self.idata_))
        return self.idata_

    def posterior_of(self, columns: str | Sequence[str]) -> xr.DataTree:
        """Return the posterior of selected columns or words, which `idata_` may omit for wide tables.

        Parameters
        ----------
        columns : str or list of str
            Names of columns or words.

        Returns
        -------
        xarray.DataTree
            A tree with a `posterior` group.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.posterior_of("x0")["posterior"]["mean"].shape
        (4, 1000, 2, 1)
        """
        with self._use_threads():
            return parameters.build_column_posterior(self._get_fit(), columns)

    def summary(self, var_names: str | Sequence[str] | None = None, prob: float = 0.9) -> pd.DataFrame:
        """Summarise the posterior.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables to summarise. By default, the class parameters and the stacking weights.
        prob : float, default=0.9
            Posterior mass inside each interval, in (0, 1).

        Returns
        -------
        DataFrame
            The mean, sd, equal-tailed interval, effective sample size and R-hat of each parameter.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.summary("mean").index.tolist()
        ['mean[a, x0]', 'mean[b, x0]']
        """
        with self._use_threads():
            return summary.summarise_posterior(self._get_fit(), var_names, validate_probability("prob", prob))

    def loo(self) -> Any:
        """Estimate the expected log predictive density of y given x, leaving out each row or each group.

        Returns
        -------
        arviz_stats.ELPDData
            ArviZ's leave-one-out result.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> bool(model.loo().elpd < 0)
        True
        """
        with self._use_threads():
            return loo.compute_loo(self._get_fit())

    def sensitivity(self, X: Any, factor: float = 2.0) -> pd.DataFrame:
        """Refit under wider and narrower priors, and compare the predictions.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        factor : float, default=2.0
            Factor by which the prior scales are multiplied and divided.

        Returns
        -------
        DataFrame
            By row: `label`, `probability`, their `weaker` and `stronger` forms, `max_shift` and `changes_label`.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.sensitivity([[1.2]])["changes_label"].tolist()
        [False]
        """
        fit = self._get_fit()
        with self._use_threads():
            return sensitivity.compute_sensitivity(fit, self._validate_settings(), self._encode_rows(X), factor)

    def to_pymc(self, source: str = "naive") -> Any:
        """Build the uncollapsed PyMC model of one source, with the training rows observed.

        Parameters
        ----------
        source : str, default="naive"
            A source named in `evidence_weight`, "shapes" (the Pólya trees) or "weights" (the stacking weights).

        Returns
        -------
        pymc.Model
            The naive model pairs with `idata_` in `pm.sample_posterior_predictive`.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> "mean" in model.to_pymc().named_vars
        True
        """
        return pymc_models.build_source_model(self._get_fit(), source)

    def training_rows(self) -> tuple[pd.DataFrame, Labels]:
        """Return the training rows that the model stores: all of them, or a sample of 2,000.

        Returns
        -------
        X : DataFrame
            The columns that the model uses.
        y : ndarray of shape (n_samples,)
            Class labels.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.training_rows()[1].tolist()
        ['a', 'a', 'b', 'b']
        """
        fit = self._get_fit()
        rows = fit.require_training_rows("Showing the data").loo_evidence.rows
        return decode_rows(fit.schema, rows), fit.classes[rows.labels]

    def was_fitted_on(self, X: Any, y: Any) -> bool:
        """Check whether a table is the training table, in any row order.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            Input rows. NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        bool
            Past 2,000 rows, it compares the row count, the class counts of an unweighted fit, and any stored rows.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.was_fitted_on([[1.2]], ["a"])
        False
        """
        return is_training_table(self._get_fit(), X, y)

    def save(self, path: str | os.PathLike[str], include_rows: bool = False) -> None:
        """Write the model and `notes_` to one netCDF file.

        Parameters
        ----------
        path : str or path-like
            Path of the netCDF file.
        include_rows : bool, default=False
            Whether to store the training rows, which `partial_fit`, `loo` and `to_pymc` need after loading.

        Examples
        --------
        >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
        >>> model.save("model.nc")
        """
        with self._use_threads():
            persistence.save_fit(path, self._get_fit(), self.get_params(), self.notes_, include_rows)

    def __str__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return repr(self)
        return f"{description.describe_fit(self._fit)}\n{methods.describe_recalibration(self._fit)}".rstrip()

    # scikit-learn's protocol, and private methods

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"_cache": {}} if self.__sklearn_is_fitted__() else {})

    def _validate_settings(self) -> Settings:
        return Settings.from_parameters(self.get_params())

    def _use_threads(self) -> AbstractContextManager[None]:
        return use_threads(self.n_jobs)

    def _get_fit(self) -> Fit:
        check_is_fitted(self)
        return self._fit

    def _get_cached[T](self, name: str, compute: Callable[[Fit], T]) -> T:
        """Return `compute(fit)`, cached under `name`."""
        fit = self._get_fit()
        if name not in self._cache:
            with self._use_threads():
                self._cache[name] = compute(fit)
        return self._cache[name]

    def _warn_and_set_fit(self, fit: Fit) -> Self:
        previous = self._fit.diagnostics if self.__sklearn_is_fitted__() and fit.is_extension else ()
        for finding in fit.diagnostics:
            if finding.level == "warning" and finding not in previous:
                emit_warning(finding.message, finding.kind)
        return self._set_fit(fit, self.notes_ if fit.is_extension else {})

    def _set_fit(self, fit: Fit, notes: Mapping[str, Any]) -> Self:
        self._fit, self.notes_ = fit, dict(notes)
        self._cache: dict[str, Any] = {}
        self.classes_, self.class_count_, self.n_features_in_ = (
            fit.classes,
            fit.class_weight,
            len(fit.schema.input_columns),
        )
        self.target_name_, self.class_order_ = fit.target, fit.class_order
        self.__dict__.pop("feature_names_in_", None)
        if fit.schema.has_column_names:
            self.feature_names_in_ = np.array(fit.schema.input_columns, dtype=object)
        return self

    def _compute_mean_proba(self, X: Any) -> Floats:
        rows = self._encode_rows(X).rows
        with self._use_threads():
            return self._fit.posterior.compute_mean(rows)

    def _summarise_draws(self, X: Any, reduce: Callable[[Floats], NDArray[Any]]) -> tuple[NDArray[Any], pd.Index]:
        encoded = self._encode_rows(X)
        with self._use_threads():
            return self._fit.posterior.summarise_draws(encoded.rows, reduce), encoded.index

    def _encode_rows(self, X: Any) -> EncodedTable:
        return encode_input(self._get_fit().schema, X)

    def _encode_columns(self, X: Any, columns: Sequence[str] | None) -> tuple[Schema, EncodedTable]:
        schema = self._get_fit().schema
        if columns is not None:
            X = align_columns(X, schema.input_columns, schema.has_column_names, list(columns))
            schema = schema.select_columns([schema.get_column_index(name) for name in columns])
        return schema, encode_input(schema, X)


def _validate_probabilities(proba: Any, class_count: int) -> Floats:
    values = np.asarray(proba)
    has_valid_shape = values.dtype.kind in "fiu" and values.shape[1:] == (class_count,)
    if not (has_valid_shape and (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.01)):
        raise InputError(
            f"proba must hold {class_count} probabilities for each row. Pass what predict_proba(X) returns."
        )
    return values.astype(float, copy=False)


def load(path: str | os.PathLike[str]) -> BayesianNB:
    """Load a model that `BayesianNB.save` wrote. Neither loading nor predicting imports PyMC.

    Parameters
    ----------
    path : str or path-like
        Path of the netCDF file.

    Returns
    -------
    BayesianNB
        The fitted estimator.

    Examples
    --------
    >>> model = BayesianNB(random_state=0).fit([[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"])
    >>> model.save("model.nc")
    >>> load("model.nc").predict([[1.2]]).tolist()
    ['a']
    """
    fit, settings, notes = persistence.load_fit(path)
    return BayesianNB(**settings)._set_fit(fit, notes)


def compare(models: Mapping[str, BayesianNB]) -> pd.DataFrame:
    """Rank models by their leave-one-out expected log predictive density of y given x.

    Parameters
    ----------
    models : dict of {str: BayesianNB}
        Two or more models fitted to the same rows.

    Returns
    -------
    DataFrame
        ArviZ's comparison table, best model first.

    Examples
    --------
    >>> X, y = [[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"]
    >>> models = {name: BayesianNB(dependence=name, random_state=0).fit(X, y) for name in ("auto", "none")}
    >>> sorted(compare(models).index)
    ['auto', 'none']
    """
    named_models = models if isinstance(models, Mapping) else {}
    return loo.compare_fits({name: model._get_fit() for name, model in named_models.items()})
