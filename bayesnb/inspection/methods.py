"""A methods paragraph that states what one fit did."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from bayesnb.fitting.result import Fit
from bayesnb.inspection.models import FittedModel, get_fit, has_weighted_counts
from bayesnb.utils.exceptions import format_count, format_list, format_value

MAX_LISTED_CLASSES, MAX_LISTED_OFFSETS = 10, 6
FAMILY_LABELS = {
    "gaussian": "Gaussian",
    "power": "Yeo-Johnson transformed Gaussian",
    "student_t": "Student's t",
    "count": "negative binomial",
    "time_of_day": "time of day",
    "multi_select": "multiple-response",
}


def describe_methods(model: FittedModel) -> str:
    """Write a paragraph for a paper's methods section, true of this fit.

    It states the data, the sources of evidence and their weights, the priors, the sampler and its diagnostics, any
    recalibration, and the software versions. It doesn't describe how the model was evaluated.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.

    Returns
    -------
    paragraph : str
        Plain text, in the past tense.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, inspection
    >>> X, y = make_blobs(n_samples=60, centers=2, cluster_std=2, random_state=0)
    >>> "ensemble on a naive Bayes base" in inspection.describe_methods(BayesianNB(random_state=0).fit(X, y))
    True
    """
    fit = get_fit(model)
    sentences = [*_describe_data(fit), *_describe_sources(fit), *_describe_priors(fit)]
    sentences += _describe_sampling(fit, model.get_params()["sampler"])
    return " ".join(filter(None, [*sentences, describe_recalibration(fit), _describe_software(fit)]))


def _describe_data(fit: Fit) -> Iterator[str]:
    schema, target = fit.schema, format_value(fit.target) if fit.target else "the class"
    classes = _join_phrases(
        f"{fit.class_weight[index]:,.6g} in class {format_value(fit.classes[index])}" for index in fit.display_order
    )
    is_weighted = has_weighted_counts(fit)
    classes = "total weight " * is_weighted + classes
    classes = classes if len(fit.classes) <= MAX_LISTED_CLASSES else f"{len(fit.classes):,} classes"
    predictors = format_count(len(schema.columns) + len(schema.vocabulary), "predictor")
    yield (
        f"We predicted {target} from {predictors}, with a model fitted to {fit.rows_seen:,} "
        f"{'weighted ' * is_weighted}observations ({classes})."
    )
    if fit.intraclass_correlation:
        yield "Dependence within groups of observations was allowed for through their intraclass correlation."
    families = Counter((column.input_family or column.family).name for column in schema.columns)
    if families:
        counts = _join_phrases(f"{FAMILY_LABELS.get(name, name)} ({count:,})" for name, count in families.most_common())
        selection = ", selected from the data" * all(column.is_auto_selected for column in schema.columns)
        yield f"The class-conditional distributions of the predictors were {counts}{selection}."
        if np.isfinite(schema.outlier_bounds.high).any():
            yield "A value far outside the training range was treated as either a true extreme or a recording error."
        if any(masses.has_missing_level for masses in schema.point_masses):
            yield "Missingness was modelled as evidence about the class."
        else:
            yield "Any missing values were assumed to be missing at random, and were marginalised out in prediction."


def _describe_sources(fit: Fit) -> Iterator[str]:
    posterior = fit.posterior
    descriptions = [source.describe_model() for source in posterior.active_sources]
    if not posterior.learned_weights:
        yield f"The classifier applied Bayes' rule, with no learned weight, to {_join_phrases(descriptions, '; ')}."
        return
    weights = posterior.stacking_weights.draws[-1].mean(axis=-1)
    fitting = "fitted to leave-one-out predictions under a lognormal prior"
    if len(descriptions) == 1:
        yield (
            f"The classifier was {descriptions[0]}. Its log likelihood was multiplied by a weight "
            f"(posterior mean {weights[0]:.2f}), {fitting}."
        )
        return
    members = _join_phrases(
        (f"{text} ({weight:.2f})" for text, weight in zip(descriptions, weights, strict=True)), "; "
    )
    yield (
        f"The classifier was an ensemble on a naive Bayes base, which combined the log likelihoods of {len(weights)} "
        f"models by stacking weights {fitting}, and was averaged with single models. "
        f"The models, with their overall posterior mean weights, were: {members}."
    )


def _describe_priors(fit: Fit) -> Iterator[str]:
    columns, prior = fit.schema.columns, fit.class_prior
    if names := [column.name for column in columns if column.beliefs]:
        yield (
            f"Informative priors were specified for {format_list(names)}; any other parameters of the predictors' "
            "distributions had hierarchical priors, scaled to the data."
        )
    elif columns:
        yield "The parameters of the predictors' distributions had hierarchical priors, scaled to the data."
    proportions = _join_phrases(f"{prior.proportions[index]:.3g}" for index in fit.display_order)
    proportions = proportions if len(fit.classes) <= MAX_LISTED_CLASSES else "specified values"
    if prior.strength is None:
        yield f"The class proportions were fixed at {proportions}."
    elif np.allclose(prior.strength * prior.proportions, 1):
        yield "The class proportions had a uniform Dirichlet prior."
    else:
        yield f"The class proportions had a Dirichlet prior (means {proportions}; strength {prior.strength:g})."


def _describe_sampling(fit: Fit, sampler: str) -> Iterator[str]:
    diagnostics, chain_count = fit.diagnostics, fit.posterior.chains
    is_collapsed = sampler == "collapsed" and all(finding.kind != "full_sampler" for finding in diagnostics)
    method = ", with its class parameters marginalised and then drawn exactly" * is_collapsed
    if np.isfinite(diagnostics.min_ess):
        yield (
            f"The naive Bayes model was sampled by the No-U-Turn Sampler{method}. We retained "
            f"{format_count(chain_count, 'chain')} of {fit.posterior.draw_count // chain_count:,} draws "
            f"(maximum R-hat {diagnostics.max_rhat:.3f}, minimum bulk effective sample size "
            f"{diagnostics.min_ess:,.0f}, {format_count(diagnostics.divergences, 'divergence')})."
        )
    if not diagnostics.converged:
        yield "Sampling did not meet the convergence criteria."
    yield "Predicted probabilities were averaged over the posterior draws."


def describe_recalibration(fit: Fit) -> str:
    """Return a sentence on what `recalibrate` changed, or "" if the model was not recalibrated."""
    if not (recalibration := fit.recalibration):
        return ""
    updates = ["the class proportions", "the calibration intercept"]
    if fit.posterior.learned_weights:
        updates.append(f"the slope (which multiplied the weights by {recalibration.slope:.2f})")
    if offsets := [
        f"{format_value(column.name)} ({column.offset:+.3g})" for column in fit.schema.columns if column.offset
    ]:
        listed = _join_phrases(offsets) if len(offsets) <= MAX_LISTED_OFFSETS else f"{len(offsets):,} predictors"
        updates.append(f"a shift in {listed}")
    sample = format_count(recalibration.row_count, "new observation")
    return f"The model was recalibrated on {sample}, for {_join_phrases(updates)}."


def _describe_software(fit: Fit) -> str:
    if not fit.versions:
        return "The model was fitted with a release of bayesnb before 0.3.0, which did not record its version."
    return f"The software was {_join_phrases(f'{name} {version}' for name, version in fit.versions.items())}."


def _join_phrases(phrases: Iterable[str], separator: str = ", ") -> str:
    *leading, last = phrases
    return f"{separator.join(leading)}{';' * (';' in separator)} and {last}" if leading else last
