"""Each source's closed form agrees with NUTS on its PyMC model, and the naive model pairs with `idata_`."""

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, stats

from bayesnb import BayesianNB, Belief, InputError
from bayesnb.data.rows import Rows
from bayesnb.sources.partitions.proportions import compute_concentrations
from bayesnb.utils.cycles import repeat_antithetic
from tests.helpers import SEED, get_source

pytestmark = pytest.mark.filterwarnings("ignore:Data.* is deprecated:FutureWarning:arviz")
UNCOMPILED = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
DRAWS = ["chain", "draw"]


def sample_nuts(model, draws=2000):
    compiled = nutpie.compile_pymc_model(model)
    trace = nutpie.sample(compiled, draws=draws, tune=400, chains=2, seed=SEED, target_accept=0.9, progress_bar=False)
    assert trace["sample_stats"]["diverging"].mean() < 0.01
    return trace["posterior"]


def assert_moments_close(closed, sampled, tolerance=0.2):
    """Assert that means agree within `tolerance` posterior sds, and sds within a relative `tolerance`."""
    sd = sampled.std(DRAWS)
    assert abs((closed.mean(DRAWS) - sampled.mean(DRAWS)) / sd).max() < tolerance
    assert abs(closed.std(DRAWS) / sd - 1).max() < tolerance


def assert_joint_draws_close(actual, sampled, tolerance=0.25):
    """Compare the (row, draw) deviations of the log odds: their correlations, and intervals of sums and differences.

    With 500 distinct draws, a correlation has a standard error of 0.045, and an interval's width one of 4%.
    """
    assert np.abs(np.corrcoef(actual) - np.corrcoef(sampled)).max() < 0.2
    identity = np.eye(len(actual))
    contrasts = np.vstack([np.ones(len(actual)), identity[1:] - identity[:-1]])
    widths = [np.ptp(np.quantile(contrasts @ draws, [0.05, 0.95], axis=1), axis=0) for draws in (actual, sampled)]
    np.testing.assert_allclose(*widths, rtol=tolerance)


def stack_draws(values):
    return values.to_numpy().reshape(-1, *values.shape[2:])


def select_training_rows(model):
    rows = model._fit.training_rows.loo_evidence.rows[:10]
    return Rows.from_unlabelled(rows.values, word_counts=rows.word_counts)


def compute_log_odds_deviations(model, source_name, rows):
    evidence = get_source(model, source_name).compute_evidence(rows)
    return np.subtract(*evidence.compute_deviations(np.arange(len(rows)), model._fit.posterior.draw_count))


@pytest.fixture(scope="module")
def correlated():
    """A fit to three correlated columns, of which one is bimodal."""
    rng, y = np.random.default_rng(0), np.arange(48) % 2
    X = pd.DataFrame(rng.normal(size=(48, 3)) + 1.5 * rng.normal(size=(48, 1)), columns=[*"abc"])
    X["a"] += 1.5 * y
    X["c"] += 20 * rng.integers(2, size=48)
    return BayesianNB(random_state=SEED).fit(X, y)


@pytest.mark.slow
def test_naive_model_matches_nuts_with_ordinal_point_mass_and_censored_columns():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = pd.DataFrame(
        {
            "lead": [f"{value:.3f}" if value > 1 else "<1" for value in rng.lognormal(0.4 + 0.4 * y, 0.7)],
            "dose": np.where(rng.random(60) < 0.3 + 0.3 * y, 0, rng.normal(20, 3, 60)),
            "pain": 10 * rng.integers(1, 5 + y),
        }
    )
    model = BayesianNB({"lead": "lognormal", "pain": "ordinal"}, dependence="none", random_state=SEED).fit(X, y)
    closed, sampled = model.idata_["posterior"], sample_nuts(model.to_pymc())
    for name in ("proportion", "probability", "half_raw"):
        assert_moments_close(closed[name], sampled[name])
    for name in ("mean", "sd"):
        assert_moments_close(closed[name].drop_sel(feature="lead"), sampled[name].drop_sel(feature="lead"))
        # The closed form approximates censored values by equivalent sufficient statistics.
        assert_moments_close(
            *(np.log(posterior[name].sel(feature="lead")) for posterior in (closed, sampled)), tolerance=0.35
        )


@pytest.mark.slow
@pytest.mark.parametrize(("source", "prefix"), [("shared_covariance", ""), ("class_covariance", "class_")])
def test_covariance_strength_and_correlation_match_nuts(correlated, source, prefix):
    closed, sampled = correlated.idata_["posterior"], sample_nuts(correlated.to_pymc(source))
    assert_moments_close(*(np.log(posterior[f"{prefix}covariance_strength"]) for posterior in (closed, sampled)))
    assert_moments_close(closed[f"{prefix}correlation"], sampled[f"{prefix}correlation"])

    rows, cholesky = select_training_rows(correlated), stack_draws(sampled["precision_cholesky"])
    residuals = get_source(correlated, source).compute_features(rows) - stack_draws(sampled["feature_mean"])[:, :, None]
    log_densities = np.linalg.slogdet(cholesky)[1][..., None] - np.square(residuals @ cholesky).sum(axis=-1) / 2
    assert_joint_draws_close(
        compute_log_odds_deviations(correlated, source, rows), np.subtract(*log_densities.swapaxes(0, 1)).T
    )


@pytest.mark.slow
def test_polya_tree_concentration_and_density_ratios_match_nuts(correlated):
    # The bimodal column's concentration mixes slowly.
    closed, sampled = correlated.idata_["posterior"], sample_nuts(correlated.to_pymc("shapes"), draws=8000)
    assert_moments_close(np.log(closed["shape_concentration"]), np.log(sampled["shape_concentration"]), tolerance=0.25)
    density_ratios = np.hstack(
        [
            np.exp(tree.log_ratios[:, None] - tree.shared_log_ratios)
            for tree in correlated._fit.posterior.naive.get_polya_trees().values()
        ]
    )
    assert np.exp(correlated._fit.posterior.naive.polya_trees[0].log_ratios).max() > 1.3  # mostly the shared shape
    np.testing.assert_allclose(density_ratios, sampled["bend"].mean(DRAWS), rtol=0.15)

    (trees,), variates = correlated._fit.posterior.naive.polya_trees, correlated._fit.posterior.naive.variates
    indicators = trees.build_leaf_indicators(select_training_rows(correlated).values)
    actual = repeat_antithetic(np.subtract(*trees.draw_deviations(variates).swapaxes(0, 1)), variates.draw_count)
    log_ratios = np.log(stack_draws(sampled["bend"])).reshape(-1, 2, indicators.shape[1])
    assert_joint_draws_close(indicators @ actual, indicators @ np.subtract(*log_ratios.swapaxes(0, 1)).T)


@pytest.mark.slow
def test_stacking_weight_importance_sample_matches_nuts(correlated):
    posterior = correlated.idata_["posterior"]
    together = np.log(posterior["evidence_weight"].where(posterior["source_used"].all("source")))
    assert_moments_close(together, np.log(sample_nuts(correlated.to_pymc("weights"))["evidence_weight"]))


def test_covariance_model_marginalises_missing_values(fitted):
    model = fitted.to_pymc("rank_covariance")
    covariance = get_source(fitted, "rank_covariance")
    rows, point = fitted._fit.training_rows.loo_evidence.rows, model.initial_point()
    outputs = model.replace_rvs_by_values([model["x_0"], model["feature_mean"]])
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE")
    before, mean = evaluate(point)
    after, moved = evaluate(point | {"feature_mean_raw": point["feature_mean_raw"] + 3})
    # At the initial point the features are independent, with a variance set by the affine reparameterisation.
    strength, size = np.exp(point["rank_covariance_strength_log__"]), mean.shape[1]
    precision = (strength + size + 1 - np.arange(size) + len(rows)) / (strength + len(rows))
    sums_of_squares = [
        np.nansum(precision * (covariance.compute_features(rows) - class_means[rows.labels]) ** 2)
        for class_means in (mean, moved)
    ]
    assert after - before == pytest.approx((sums_of_squares[0] - sums_of_squares[1]) / 2)


@pytest.fixture(scope="module")
def paired(make_mixed):
    X, y = make_mixed()
    X = X.rename(columns={"weight": "mean"}).assign(**{"grade:": np.arange(60) % 4 * 5})
    families = {"income": "lognormal", "visits": "count", "mean": "power", "grade:": "ordinal"}
    model = BayesianNB(families=families, priors={"height": {"a": Belief(mean=(160, 170))}}, random_state=SEED).fit(
        X, y
    )
    return model, X, y


def test_posterior_contains_naive_model_free_variables(paired):
    model = paired[0]
    posterior = model.idata_["posterior"].dataset.isel(draw=slice(10))
    for name, values in pm.compute_deterministics(posterior, model=model.to_pymc(), **UNCOMPILED).items():
        np.testing.assert_allclose(values, posterior[name], rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_pymc_posterior_predictive_is_in_data_units(paired):
    model, X, y = paired
    thinned = model.idata_.isel(draw=slice(100))
    drawn = pm.sample_posterior_predictive(thinned, model=model.to_pymc(), random_seed=SEED, **UNCOMPILED)
    names = {"height": "height", "mean_": "mean", "visits": "visits", "grade": "grade:", "income": "income"}
    for name, column in names.items():
        means = drawn["posterior_predictive"][name].mean(DRAWS).to_series().groupby(y).mean()
        np.testing.assert_allclose(means, X[column].groupby(y).mean(), atol=0.3 * X[column].std())
    az.plot_ppc_dist(drawn, var_names=["height"])


@pytest.mark.slow
def test_pymc_model_supports_set_data_and_extension(paired):
    model, X, y = paired
    with model.to_pymc() as extended:
        pm.set_data({"label": np.full(len(y), 2)})
        pm.Deterministic("difference", extended["mean"][2, 0] - extended["mean"][0, 0])
        thinned = model.idata_.isel(draw=slice(100))
        drawn = pm.sample_posterior_predictive(
            thinned, var_names=["difference", "height"], random_seed=SEED, **UNCOMPILED
        )
    heights = X["height"].groupby(y).mean()
    assert drawn["posterior_predictive"]["height"].mean() == pytest.approx(heights["c"], abs=1)
    assert drawn["posterior_predictive"]["difference"].mean() == pytest.approx(heights["c"] - heights["a"], abs=1.5)


@pytest.mark.slow
def test_multinomial_model_has_word_coordinates(rng):
    y = np.arange(20) % 2
    model = BayesianNB(random_state=SEED).fit(sparse.csr_array(rng.poisson(2, (20, 3))), y)
    words = model.to_pymc("words")
    assert words.coords["word"] == ("x0", "x1", "x2")
    assert np.isfinite(words.compile_logp(mode="FAST_COMPILE")(words.initial_point()))
    with pytest.raises(InputError, match="'words', 'weights'"):
        model.to_pymc("shared_covariance")


@pytest.mark.slow
def test_partition_model_matches_dirichlet_posterior(correlated):
    source, model = get_source(correlated, "partitions"), correlated.to_pymc("partitions")
    sampled = sample_nuts(model, draws=1000)["leaf_proportion"]
    concentrations = compute_concentrations(source.forest, source.counts, source.means)[list(model.coords["leaf"])]
    exact = stats.beta(concentrations[:, 0], concentrations[:, 1])
    # A nearly pure leaf's moments depend on rare draws, so the uniformity of the exact CDF is checked instead.
    is_resolved = concentrations.min(axis=1) > 0.05
    quantiles = exact.cdf(sampled.to_numpy()[..., 0])[..., is_resolved]
    assert is_resolved.sum() > 50
    assert np.abs(quantiles.mean(axis=(0, 1)) - 0.5).max() < 0.1
    assert quantiles.std() == pytest.approx(12**-0.5, rel=0.05)
