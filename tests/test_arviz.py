"""ArviZ accepts `idata_` unmodified, and its groups hold the correct values."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from bayesnb import BayesianNB, Belief, InputError, load
from tests.helpers import SEED

pytestmark = [
    pytest.mark.filterwarnings("ignore:Data.* is deprecated:FutureWarning:arviz"),  # raised by ArviZ's use of xarray
    pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto"),  # only `model.loo()` refits such rows
    pytest.mark.filterwarnings("ignore:Found chain dimension"),  # raised by plot_ppc_rootogram
    pytest.mark.filterwarnings("ignore:Glyph .* missing from font"),  # ArviZ draws in matplotlib's default font
    pytest.mark.filterwarnings("ignore:Variables .* look (binary|discrete)"),  # suggests another plot type
]
# A fixed class prior or a stacking weight of 1 is constant across draws, so R-hat and the KDE are undefined.
HAS_CONSTANT_VARIABLE = pytest.mark.filterwarnings(
    "ignore:invalid value encountered:RuntimeWarning:arviz", "ignore:Your data appears to have a single value"
)
MAIN_VARIABLES = ["proportion", "mean", "sd", "probability", "evidence_weight"]
STORED_GROUPS = {"posterior", "sample_stats"}
ROW_GROUPS = {"observed_data", "log_likelihood"}
ON_DEMAND_GROUPS = {"prior", "log_prior", "posterior_predictive", "prior_predictive"}


def fit_small_model(X, y, **settings):
    return BayesianNB(**{"draws": 500, "random_state": SEED} | settings).fit(X, y)


def make_two_classes(rng, column_count, shift, shared=0.0, row_count=40):
    """Simulate unit noise plus a common factor scaled by `shared`, with class 1 offset by `shift`."""
    y = np.arange(row_count) % 2
    return rng.normal(size=(row_count, column_count)) + shared * rng.normal(size=(row_count, 1)) + y[:, None] * shift, y


def check_arviz_functions(idata, uses_nuts=True):
    """Call the common ArviZ functions and check that the summaries cover every variable."""
    posterior, var_names = idata["posterior"], ["proportion", "evidence_weight"]
    size = sum(values[0, 0].size for values in posterior.data_vars.values())
    assert np.isfinite(az.summary(idata, round_to="none")["mean"]).sum() == size
    assert len(az.psense_summary(idata)) == size
    assert np.isfinite(az.loo(idata).elpd)

    main = "mean" if "mean" in posterior else "probability"
    one_class = {"var_names": [main], "coords": {"class": posterior["class"].values[:1]}}
    labels = {"var_names": ["y"], "data_type": "binary" if posterior.sizes["class"] == 2 else "categorical"}
    for plot, options in [
        (az.plot_trace, one_class),
        (az.plot_rank, one_class),
        (az.plot_forest, {"var_names": [main], "combined": True}),
        (az.plot_pair, {"var_names": ["proportion"]}),
        *[(az.plot_energy, {})] * uses_nuts,
        (az.plot_prior_posterior, {"var_names": [*var_names, main], "coords": one_class["coords"]}),
        (az.plot_psense_dist, {"var_names": var_names}),
        (az.plot_ppc_dist, {"num_samples": 10}),
        (az.plot_ppc_pava, labels),
        (az.plot_loo_pava, labels),
        (az.plot_loo_pit, {"var_names": ["y"]}),
    ]:
        figure = plot(idata, **options).viz["figure"].item()
        assert any(axes.has_data() for axes in figure.axes), plot.__name__
        plt.close(figure)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="default"),
        pytest.param({"class_prior": [2, 1, 1]}, id="known class prior", marks=HAS_CONSTANT_VARIABLE),
        pytest.param({"calibrate": False}, id="textbook", marks=HAS_CONSTANT_VARIABLE),
        pytest.param({"families": {"income": "lognormal", "visits": "count", "weight": "power"}}, id="families"),
    ],
)
def test_arviz_reads_mixed_table_with_missing_values(mixed, settings):
    model = fit_small_model(*mixed, **settings)
    assert set(model.idata_.children) == STORED_GROUPS | ROW_GROUPS
    assert model.extend_idata() is model.idata_
    assert set(model.idata_.children) == STORED_GROUPS | ROW_GROUPS | ON_DEMAND_GROUPS
    check_arviz_functions(model.idata_)


def test_arviz_reads_students_model(students):
    check_arviz_functions(fit_small_model(*students).extend_idata())


@pytest.mark.slow
def test_arviz_reads_categorical_only_model(mixed):
    X, y = mixed
    idata = fit_small_model(X[["ward", "smoker"]], y).extend_idata()
    assert list(idata["sample_stats"].data_vars) == ["diverging"]  # independent draws have no energy
    check_arviz_functions(idata, uses_nuts=False)


@pytest.mark.slow
def test_arviz_reads_perfectly_separated_classes(rng):
    check_arviz_functions(fit_small_model(*make_two_classes(rng, 3, shift=50)).extend_idata())


@pytest.mark.slow
def test_arviz_opens_saved_file(fitted, tmp_path):
    fitted.save(tmp_path / "bare.nc")
    with az.from_netcdf(tmp_path / "bare.nc") as without_rows:
        assert set(without_rows.children) == STORED_GROUPS | {"bayesnb"}
        pd.testing.assert_frame_equal(
            az.summary(without_rows, var_names=MAIN_VARIABLES), az.summary(fitted.idata_, var_names=MAIN_VARIABLES)
        )
    fitted.save(tmp_path / "whole.nc", include_rows=True)
    with az.from_netcdf(tmp_path / "whole.nc") as with_rows:
        assert az.loo(with_rows).elpd == pytest.approx(fitted.loo().elpd, abs=0.5)
    check_arviz_functions(load(tmp_path / "whole.nc").extend_idata())


@pytest.mark.slow
def test_column_names_reserved_by_datatree_are_accepted(rng, tmp_path):
    names = ["y", "row", "draw", "class", "mg/l", ".", "y_", "长" * 100, "长" * 101]
    X, y = make_two_classes(rng, len(names), shift=1)
    model = fit_small_model(pd.DataFrame(X, columns=names), y)
    idata = model.extend_idata()
    assert idata["posterior"]["feature"].values.tolist() == names
    np.testing.assert_array_equal(idata["observed_data"].to_dataset().to_dataarray().T, np.column_stack([y, X]))
    model.save(tmp_path / "model.nc", include_rows=True)


def test_observed_data_match_training_rows(fitted, mixed):
    X, y = mixed
    observed = fitted.idata_["observed_data"]
    np.testing.assert_array_equal(observed["income"], X["income"])
    for name, expected in (("y", y), ("ward", X["ward"])):
        codes = observed[name].to_series().dropna().astype(int)
        assert [observed[name].attrs["levels"][code] for code in codes] == expected.dropna().tolist()


def test_posterior_predictive_matches_class_means_and_missingness(fitted, mixed):
    X, y = mixed
    heights = fitted.extend_idata()["posterior_predictive"]["height"]
    np.testing.assert_array_equal(heights.isnull().any(("chain", "draw")), X["height"].isna())
    np.testing.assert_allclose(
        heights.mean(("chain", "draw")).to_series().groupby(y).mean(), X["height"].groupby(y).mean(), atol=1.5
    )


def test_posterior_predictive_labels_match_log_likelihood(fitted):
    idata = fitted.extend_idata()
    accuracy = (idata["posterior_predictive"]["y"] == idata["observed_data"]["y"]).mean(("chain", "draw"))
    np.testing.assert_allclose(accuracy, np.exp(idata["log_likelihood"]["y"]).mean(("chain", "draw")), atol=0.04)


def test_belief_range_has_90_percent_prior_mass(students):
    model = fit_small_model(*students, priors={"身高": {"男": Belief(mean=(168, 178), sd=(4, 9))}})
    prior = model.extend_idata()["prior"].sel({"class": "男", "feature": "身高"})
    for name, (low, high) in {"mean": (168, 178), "sd": (4, 9)}.items():
        assert ((low < prior[name]) & (prior[name] < high)).mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(
    "name", ["shape_concentration", "covariance_strength", "spread_alike", "separation_variety", "likeness_variety"]
)
def test_log_prior_matches_density_of_prior_draws(fitted, name):
    idata = fitted.extend_idata()
    logs = np.log(idata["prior"][name].values)
    density = stats.lognorm(logs.std(), scale=np.exp(logs.mean())).logpdf(idata["posterior"][name])
    assert np.abs(idata["log_prior"][name] - density).mean() < 0.05


def test_log_prior_excludes_learned_priors(fitted):
    assert "separation" not in fitted.extend_idata()["log_prior"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["range", "distribution"])
def test_power_scaling_detects_conflicting_belief(rng, kind):
    import pymc as pm

    X, y = pd.DataFrame({"weight": rng.normal(72, 6, 24), "other": rng.normal(size=24)}), np.arange(24) % 2
    belief = Belief(mean=(60, 64)) if kind == "range" else Belief(mean=pm.Normal.dist(62, 1.2))
    with pytest.warns(UserWarning, match="belie"):
        model = fit_small_model(X, y, priors={"weight": [belief, None]}, families=None)
    table = az.psense_summary(model.extend_idata(), var_names=["mean"])
    assert table["prior"].idxmax() == "mean[0, weight]"
    assert "potential" in table.loc["mean[0, weight]", "diagnosis"]


@pytest.mark.slow
def test_belief_log_prior_matches_scipy_density(mixed):
    beliefs = {"ward": {"a": Belief(shares={"east": 0.5, "north": 0.3})}, "visits": {"b": Belief(mean=(1, 3))}}
    idata = fit_small_model(*mixed, priors=beliefs, families={"visits": "count"}).extend_idata()
    posterior, logs = idata["posterior"], idata["log_prior"]["belief"]
    proportions = posterior["probability"].sel({"class": "a", "level": ["ward=east", "ward=north", "ward=west"]})
    proportions = proportions.to_numpy().reshape(-1, 3).T.astype(float)
    assert (
        np.ptp(
            logs.sel(believed="a, ward").to_numpy().ravel()
            - stats.dirichlet([5, 3, 2]).logpdf(proportions / proportions.sum(0))
        )
        < 1e-3
    )
    visits = posterior["mean"].sel({"class": "b", "feature": "visits"}).to_numpy().ravel()
    approximate_density = stats.lognorm(np.log(3) / 2 / 1.645, scale=3**0.5).logpdf(visits)
    assert np.corrcoef(approximate_density, logs.sel(believed="b, visits").to_numpy().ravel())[0, 1] > 0.98


def test_predictive_plots_accept_missing_levels(fitted):
    for group in ("posterior_predictive", "prior_predictive"):
        az.plot_ppc_rootogram(fitted.extend_idata(), var_names=["ward"], group=group)
    az.plot_ppc_pava(fitted.extend_idata(), var_names=["ward"], data_type="categorical")
    plt.close("all")


def test_prior_predictive_depends_on_belief_only(students):
    model = fit_small_model(*students, priors={"身高": {"男": Belief(mean=(170, 200), sd=(4, 9))}})
    heights = model.extend_idata()["prior_predictive"]["身高"].sel(row=np.flatnonzero(students[1] == "男"))
    assert heights.median() == pytest.approx(185, abs=1)


def test_prior_predictive_check_needs_no_fit(students):
    model = BayesianNB(priors={"身高": {"男": Belief(mean=(170, 200), sd=(4, 9))}}, random_state=SEED)
    idata = model.sample_prior_predictive(*students)
    assert not hasattr(model, "classes_")
    mean = idata["prior"]["mean"].sel({"class": "男", "feature": "身高"})
    assert ((mean > 170) & (mean < 200)).mean() == pytest.approx(0.9, abs=0.02)
    heights = idata["prior_predictive"]["身高"].sel(row=np.flatnonzero(students[1] == "男"))
    assert heights.median() == pytest.approx(185, abs=1)
    plot = az.plot_ppc_interval(idata, group="prior_predictive", var_names=["身高"], point_estimate="median")
    figure = plot.viz["figure"].item()
    assert any(axes.has_data() for axes in figure.axes)


def test_prior_predictive_of_a_large_table_has_representative_rows_and_fewer_draws(rng):
    y = (np.arange(5000) < 250).astype(int)
    idata = BayesianNB(random_state=SEED).sample_prior_predictive(rng.normal(size=(5000, 40)), y)
    assert idata["observed_data"]["y"].mean() == pytest.approx(0.05, abs=0.001)
    assert 25 <= idata["prior_predictive"].sizes["draw"] < idata["prior"].sizes["draw"]


@pytest.fixture(scope="module")
def point_mass_fit():
    """A fit with zero inflation, a detection limit, a rating scale from 10 to 50 and informative missingness."""
    rng, y = np.random.default_rng(1), np.arange(300) % 2
    X = pd.DataFrame(
        {
            "dose": np.where(rng.random(300) < 0.2 + 0.4 * y, 0, rng.normal(20, 3, 300)),
            "lead": [f"{value:.3f}" if value > 1 else "<1" for value in rng.lognormal(0.4 * y, 0.7)],
            "pain": 10.0 * rng.integers(1, 5 + y),
        }
    )
    X.loc[rng.random(300) < 0.3 * y, "dose"] = np.nan
    return fit_small_model(X, y, gaps="informative"), X, y


@pytest.mark.parametrize("column", ["dose", "pain"])
def test_posterior_mean_and_sd_include_point_masses(point_mass_fit, column):
    model, X, y = point_mass_fit
    posterior = model.idata_["posterior"].sel(feature=column).mean(["chain", "draw"])
    np.testing.assert_allclose(posterior["mean"], X[column].groupby(y).mean(), atol=0.6)
    np.testing.assert_allclose(posterior["sd"], X[column].groupby(y).std(), rtol=0.04)


def test_posterior_predictive_reproduces_point_masses_censoring_and_levels(point_mass_fit):
    model, X, y = point_mass_fit
    replicas = model.extend_idata()["posterior_predictive"]
    for column, value, is_match in [
        ("dose", 0, X["dose"] == 0),
        ("lead", 1, X["lead"] == "<1"),
        ("pain", 50, X["pain"] == 50),
    ]:
        proportions = (replicas[column] == value).mean(["chain", "draw"]).to_series().groupby(y).mean()
        np.testing.assert_allclose(proportions, is_match.groupby(y).mean(), atol=0.06)


def test_model_description_lists_point_masses_censoring_and_levels(point_mass_fit):
    text = str(point_mass_fit[0])
    assert all(fragment in text for fragment in ("dose (state)", "gap=(", "censored below 1", "ordinal", "50=("))


def test_priors_table_is_independent_of_seed(students):
    priors = {"身高": {"男": Belief(mean=(168, 178))}}
    first, second = (fit_small_model(*students, priors=priors, random_state=seed).priors_ for seed in (1, 2))
    pd.testing.assert_frame_equal(first, second)
    assert (first["lower"] < first["upper"]).all()
    assert first.query("source == 'belief'")[["parameter", "lower", "upper"]].to_numpy().tolist() == [
        ["mean", 168, 178]
    ]


def test_posterior_recovers_intraclass_correlation(rng):
    groups = np.arange(200) // 5
    X = pd.DataFrame({"correlated": 2 * rng.normal(size=40)[groups], "independent": 0.0}) + rng.normal(size=(200, 2))
    model = BayesianNB(random_state=SEED, draws=500).fit(X, groups % 2, groups=groups)
    np.testing.assert_allclose(model.summary("group_likeness")["mean"], [0.8, 0.05], atol=0.12)


def test_posterior_of_returns_requested_columns_only(fitted):
    chosen = fitted.posterior_of(["weight", "height"])["posterior"]
    assert "probability" not in chosen
    np.testing.assert_array_equal(chosen["mean"], fitted.idata_["posterior"]["mean"].sel(feature=["height", "weight"]))
    assert chosen["pair"].to_numpy().tolist() == ["height & weight"]
    with pytest.raises(InputError, match="height"):
        fitted.posterior_of("hieght")


def test_word_posterior_opens_in_arviz(rng):
    y, probabilities = np.arange(60) % 2, np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]])
    model = fit_small_model(sparse.csr_array(rng.multinomial(30, probabilities[y])), y)
    table = az.summary(model.posterior_of(["x3", "x0"]), var_names=["word_probability"], round_to="none")
    np.testing.assert_allclose(table["mean"], probabilities[:, [3, 0]].ravel(), atol=0.04)
    assert "word_likeness" in model.extend_idata()["prior"]
    assert "Multinomial: 4" in str(model)
    assert -0.2 * len(y) < model.loo().elpd < 0


@pytest.mark.slow
def test_wide_posterior_stores_top_columns_and_draws_remainder_on_request(rng):
    X, y = make_two_classes(rng, 3000, shift=3.0 * (np.arange(3000) >= 2995), row_count=30)
    model = BayesianNB(random_state=SEED, families=None, dependence="none").fit(X, y)
    stored_columns = model.extend_idata()["posterior"]["feature"].to_numpy().tolist()
    assert len(stored_columns) == 100
    assert stored_columns[-5:] == [f"x{index}" for index in range(2995, 3000)]
    assert len(model.summary("mean")) == 200
    assert "x2999" in str(model)
    omitted_index = next(index for index in range(3000) if f"x{index}" not in stored_columns)
    mean = model.posterior_of(f"x{omitted_index}")["posterior"]["mean"]
    assert mean.shape == (4, model.draws, 2, 1)
    assert mean.mean() == pytest.approx(X[:, omitted_index].mean(), abs=0.05)


def test_large_predictive_groups_hold_the_top_columns(rng, monkeypatch):
    monkeypatch.setattr("bayesnb.export.idata.MAX_REPLICATE_VALUES", 1000)
    monkeypatch.setattr("bayesnb.export.idata.TOP_COLUMN_COUNT", 2)
    X, y = make_two_classes(rng, 5, shift=[0, 3, 0, 0, 3])
    idata = fit_small_model(X, y).extend_idata()
    for group in ("posterior_predictive", "prior_predictive"):
        assert list(idata[group].data_vars) == ["y", "x1", "x4"]
    assert idata["posterior_predictive"]["x4"][..., y == 1].mean() == pytest.approx(X[y == 1, 4].mean(), abs=0.15)


def test_posterior_predictive_reproduces_bimodal_column(rng):
    y = np.arange(400) % 2
    width = rng.normal(np.where(rng.random(400) < 0.3 + 0.4 * y, 3, -3), 0.7)
    replicas = fit_small_model({"width": width}, y).extend_idata()["posterior_predictive"]["width"].to_numpy()
    for label in (0, 1):
        # The best-fitting Gaussian has a KS statistic of about 0.2.
        assert stats.ks_2samp(replicas[..., y == label].ravel()[::7], width[y == label]).statistic < 0.06


def test_default_priors_have_plausible_ranges(rng):
    y = np.arange(200) % 2
    X = pd.DataFrame({"pressure": rng.normal(130, 20, 200), "age": rng.lognormal(3.5, 0.35, 200)})
    model = fit_small_model(X, y, families={"pressure": "gaussian", "age": "lognormal"})
    bounds = model.priors_.set_index(["column", "parameter"])[["lower", "upper"]]
    # The class mean's prior sd is √(1 + (τ σ)²) sds of the column, with τ and σ near their medians of 0.6 and 0.75.
    expected = X["pressure"].mean() + np.array([-1.645, 1.645]) * np.hypot(1, 0.6 * 0.8) * X["pressure"].std()
    np.testing.assert_allclose(bounds.loc["pressure", "mean"], expected, atol=4)
    lower, upper = bounds.loc["age", "value"]
    assert 10 < lower < X["age"].quantile(0.05) < X["age"].quantile(0.95) < upper < 100


def test_summary_separates_the_use_of_a_source_from_its_weight(fitted):
    posterior, draws = fitted.idata_["posterior"], fitted._fit.posterior.stacking_weights.draws[-1]
    products = posterior["source_used"] * posterior["evidence_weight"]
    np.testing.assert_array_equal(products.to_numpy().reshape(-1, len(draws)).T, draws)
    table = fitted.summary("evidence_weight")
    assert (table["eti90_lb"] > 0).all()
    np.testing.assert_allclose(table["mean"], draws.sum(axis=1) / (draws > 0).sum(axis=1), rtol=0.03)
    assert (table["ess_bulk"] < fitted.diagnostics_.weight_ess).all()
    expected = az.summary(fitted.idata_, var_names=["source_used"], round_to="none")
    np.testing.assert_allclose(fitted.summary("source_used")[["mean", "r_hat"]], expected[["mean", "r_hat"]], atol=1e-3)


def test_description_leads_with_results(fitted):
    text, estimate = str(fitted), fitted.summary("mean").loc["mean[a, height]"]
    assert f"{estimate['mean']:.1f} ({estimate['eti90_lb']:.1f}, {estimate['eti90_ub']:.1f})" in text
    positions = [text.index(fragment) for fragment in ("proportion", "mean height", "P(used)", "Converged", "Priors")]
    assert positions == sorted(positions)
    assert "ward=east" in text
