import io
import itertools
from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.text import Text
from scipy import optimize, sparse, stats
from sklearn.metrics import roc_auc_score

from bayesnb import BayesianNB, Evaluation, InputError, load, plots
from bayesnb.plots import fonts, style
from tests.helpers import MAY_NOT_CONVERGE, SEED

ROW = {"height": 160, "weight": 58, "income": 5000.0, "visits": 0, "ward": "east", "smoker": None}
CURVE = pd.DataFrame(
    {"log_loss": [0.6, 0.5, 0.4], "lower": 0.3, "upper": 0.7, "measured": [True, True, False]}, [20, 40, 200]
)


@pytest.fixture(scope="module")
def evaluation():
    """80 rows at probability 0.95 (60 correct) and 20 rows at 0.6 (12 correct)."""
    first = np.repeat([0.95, 0.6], [80, 20])
    labels = np.repeat([0, 1, 0, 1], [60, 20, 12, 8])
    probabilities = np.column_stack([first, 1 - first])
    return Evaluation("a test", np.array(["a", "b"]), labels, {"bayesnb": probabilities}, probabilities > 0, 0.9)


def render_texts(ax):
    """Render the figure and return its texts. Missing glyphs, collapsed layouts and invalid mathtext raise."""
    ax.figure.savefig(io.BytesIO(), format="png", dpi=50)
    return [text for text in ax.findobj(Text) if text.get_visible() and text.get_text()]


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_curves(ax):
    return [line for line in ax.lines if line.get_linestyle() == "-"]


def get_rug_values(ax):
    return [line.get_xdata() for line in ax.lines if line.get_marker() == "|"]


def has_overlap(texts):
    return any(a.overlaps(b) for a, b in itertools.combinations([text.get_window_extent() for text in texts], 2))


def test_plots_draw_on_supplied_axes_without_side_effects(fitted, mixed, evaluation):
    settings = dict(matplotlib.rcParams)
    figure, axes = plt.subplots(3, 3, figsize=(9, 9))
    calls = [
        (plots.density, fitted, "height"),
        (plots.decision_map, fitted, "height", "ward"),
        (plots.evidence, fitted, ROW),
        (plots.separation, fitted),
        (plots.reliability, evaluation),
        (plots.roc, evaluation),
        (plots.calibration, evaluation),
        (plots.learning_curve, CURVE),
        (plots.sensitivity, fitted, mixed[0]),
    ]
    for ax, (plot, *arguments) in zip(axes.flat, calls, strict=True):
        assert plot(*arguments, ax=ax) is ax
        assert ax.has_data()
    assert plt.get_fignums() == [figure.number]
    assert figure.get_size_inches().tolist() == [9, 9]
    assert dict(matplotlib.rcParams) == settings


def test_density_shows_posterior_and_per_class_rug(fitted, mixed):
    X, y = mixed
    ax = plots.density(fitted, "height")
    for label, curve, band, rug_values in zip(
        fitted.classes_, get_curves(ax), ax.collections, get_rug_values(ax), strict=True
    ):
        density = fitted.column_density("height", curve.get_xdata()).sel({"class": label})
        draws = density.stack(sample=["chain", "draw"]).to_numpy()
        assert curve.get_ydata() == pytest.approx(draws.mean(axis=1), abs=1e-5)
        assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(np.quantile(draws, 0.95, 1).max(), abs=1e-5)
        assert sorted(rug_values) == pytest.approx(sorted(X["height"][y == label].dropna()))


def test_categorical_density_shows_probabilities_and_observed_proportions(fitted, mixed):
    X, y = mixed
    ax = plots.density(fitted, "ward", X, y)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["east", "north", "west"]
    assert [sum(bars.datavalues) for bars in ax.containers] == pytest.approx([1, 1, 1], abs=1e-4)
    assert ax.lines[0].get_ydata() == pytest.approx(
        X["ward"][y == "a"].value_counts(normalize=True).sort_index().values
    )


def test_count_axis_is_integer_and_lognormal_axis_is_logarithmic(mixed):
    model = BayesianNB(families={"visits": "count", "income": "lognormal"}, random_state=SEED).fit(*mixed)
    counts = plots.density(model, "visits")
    assert counts.get_xticks()[:3].tolist() == [0, 1, 2]
    assert sum(counts.containers[0].datavalues) == pytest.approx(1, abs=0.02)
    incomes = plots.density(model, "income")
    assert incomes.get_xscale() == "log"
    for curve in get_curves(incomes):
        assert np.trapezoid(curve.get_ydata(), np.log10(curve.get_xdata())) == pytest.approx(1, abs=0.03)
    assert render_texts(plots.decision_map(model, "income", "visits"))


def test_point_masses_and_ordinal_levels_are_drawn_as_probabilities(rng):
    y = np.arange(300) % 2
    dose = rng.normal(10 + y, 2) * (rng.random(300) > 0.3 + 0.3 * y)
    X = pd.DataFrame({"dose": dose, "grade": rng.binomial(2, 0.3 + 0.3 * y) / 2})
    model = BayesianNB(random_state=SEED).fit(X, y)
    ax = plots.density(model, "dose")
    zeros = [bars.datavalues[0] for bars in ax.child_axes[0].containers]
    assert zeros == pytest.approx((X["dose"] == 0).groupby(y).mean().tolist(), abs=0.03)
    areas = [np.trapezoid(curve.get_ydata(), curve.get_xdata()) for curve in get_curves(ax)]
    assert np.add(areas, zeros) == pytest.approx([1, 1], abs=0.03)
    grades = plots.density(model, "grade")
    assert [label.get_text() for label in grades.get_xticklabels()] == ["0", "0.5", "1"]
    assert [sum(bars.datavalues) for bars in grades.containers] == pytest.approx([1, 1], abs=1e-3)
    assert "excluding 0" in plots.decision_map(model, "dose", "grade").get_xlabel()


def test_decision_map_colours_and_hatching_match_predictions(penguins):
    X, y = penguins
    names = ["bill_length_mm", "flipper_length_mm"]
    model = BayesianNB(random_state=SEED).fit(X, y)
    ax = plots.decision_map(model, *names)

    def predict_interval_at(point):
        return model.predict_interval(pd.DataFrame([point], columns=names).reindex(columns=X.columns))[0]

    hatched = next(contours for contours in ax.findobj(ContourSet) if contours.filled).get_paths()[0]
    tints = ax.findobj(QuadMesh)[0].get_array().data
    assert len(ax.texts) == 3
    for name in ax.texts:
        class_index, point = model.classes_.tolist().index(name.get_text()), name.get_position()
        assert predict_interval_at(point)[class_index, 0] > 0.5
        assert not hatched.contains_point(point)
        column, row = (ax.transLimits.transform(point) * len(tints)).astype(int)
        depth = (1 - tints[row, column]) / (1 - np.array(matplotlib.colors.to_rgb(style.get_colour(class_index))))
        assert depth == pytest.approx([depth[0]] * 3)
    border = min(
        ((length, 190) for length in np.arange(40, 50, 0.1)), key=lambda at: abs(predict_interval_at(at)[0].sum() - 1)
    )
    assert hatched.contains_point(border)
    assert sum(len(points.get_offsets()) for points in ax.findobj(PathCollection)) == len(X[names].dropna())


def test_evidence_bars_sum_to_log_odds(fitted):
    ax = plots.evidence(fitted, ROW, between=("c", "a"), top=3)
    *contributions, total = ax.containers[0].datavalues
    draws = fitted.predict_draws(pd.DataFrame([ROW]))
    odds = np.log(draws.sel({"class": "c"}) / draws.sel({"class": "a"})).values
    assert [sum(contributions), total] == pytest.approx([odds.mean()] * 2, abs=1e-3)
    assert ax.collections[0].get_segments()[-1][:, 0] == pytest.approx(np.quantile(odds, [0.05, 0.95]), abs=1e-3)
    assert get_row_labels(ax)[3:] == ["3 other columns", "class prior", "total"]
    assert np.abs(contributions[:3]).tolist() == sorted(np.abs(contributions[:3]), reverse=True)


@pytest.mark.parametrize("row", [ROW, pd.Series(ROW), pd.DataFrame([ROW]), [*ROW.values()], [[*ROW.values()]]])
def test_evidence_accepts_any_row_container(fitted, row):
    ax = plots.evidence(fitted, row)
    assert {"height = 160", "ward = east", "smoker (missing)"} < set(get_row_labels(ax))
    assert ax.get_title().startswith("P(a)")


@pytest.mark.filterwarnings("ignore:These values were not seen")
def test_plots_encode_rows_like_model(fitted, mixed):
    X, y = mixed
    upper_case = plots.density(fitted, "ward", X.assign(ward=X["ward"].str.upper()), y)
    assert upper_case.lines[0].get_ydata() == pytest.approx(plots.density(fitted, "ward").lines[0].get_ydata())
    assert "ward (ignored)" in get_row_labels(plots.evidence(fitted, ROW | {"ward": "attic"}))


def test_evidence_is_finite_with_zero_class_prior(fitted):
    ax = plots.evidence(fitted.with_class_prior([1, 0, 0]), ROW)
    assert get_row_labels(ax)[-1] == "all columns"
    assert np.isfinite(ax.containers[0].datavalues).all()


@pytest.mark.parametrize(("column", "values"), [("height", np.linspace(100, 240, 141)), ("smoker", ["0", "1"])])
def test_separation_matches_mean_hellinger_distance(fitted, column, values):
    mass = fitted.column_density(column, values).values
    roots = np.sqrt(mass / mass.sum(axis=-1, keepdims=True))  # density ratios are normalised only in expectation
    pairs = [roots[:, :, a] - roots[:, :, b] for a, b in itertools.combinations(range(3), 2)]
    expected = np.mean([np.sqrt((difference**2).sum(axis=-1) / 2) for difference in pairs])
    assert plots.separation_table(fitted).loc[column, "separation"] == pytest.approx(expected, abs=0.01)


def test_separation_of_lognormal_column_matches_closed_form(rng):
    y = np.arange(600) % 2
    model = BayesianNB(families="lognormal", random_state=SEED).fit({"dose": rng.lognormal(1.5 * y, 1.5)}, y)
    logs = np.log(model.training_rows()[0]["dose"]).groupby(y)
    difference = logs.mean().diff()[1] / logs.std().mean()
    expected = np.sqrt(1 - np.exp(-(difference**2) / 8))  # the distance is the same on any scale
    assert plots.separation_table(model).loc["dose", "separation"] == pytest.approx(expected, abs=0.02)


def test_roc_draws_positive_class_and_threshold(evaluation):
    ax = plots.roc(replace(evaluation, positive="b", threshold=0.2))
    curve, mark = ax.lines[:2]
    area = roc_auc_score(evaluation.labels, evaluation.probabilities["bayesnb"][:, 1])
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(area)
    assert mark.get_xydata()[0] == pytest.approx([12 / 72, 8 / 28])
    assert ax.get_title() == "ROC curve for b (28 positive of 100)"


def test_calibration_plots_observed_proportions(evaluation):
    ax = plots.calibration(evaluation, label="b")
    curve, bins = (line.get_xydata() for line in ax.lines[:2])
    assert bins == pytest.approx(np.array([[0.05, 0.25], [0.4, 0.4]]))
    assert curve[[0, -1]] == pytest.approx(bins, abs=0.005)
    assert ax.get_xlabel() == "Predicted probability (b)"


def test_learning_curve_separates_forecast_from_measurements():
    measured, forecast = plots.learning_curve(CURVE).lines
    assert measured.get_xydata().tolist() == [[20, 0.6], [40, 0.5]]
    assert forecast.get_xydata().tolist() == [[40, 0.5], [200, 0.4]]


def test_font_missing_from_matplotlib_cache_is_discovered(evaluation, monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if "DejaVu" in font.name])
    assert fonts.get_fallback_fonts() == []
    ax = plots.roc(replace(evaluation, classes=np.array(["男", "女"])), label="女")
    assert fonts.get_fallback_fonts()
    assert "ROC curve for 女 (28 positive of 100)" in [text.get_text() for text in render_texts(ax)]


def test_reliability_plots_accuracy_with_mid_p_interval(evaluation):
    ax = plots.reliability(evaluation)
    assert ax.lines[0].get_xydata() == pytest.approx(np.array([[0.6, 0.6], [0.95, 0.75]]))
    bounds = [
        optimize.brentq(lambda p, tail: stats.binom.cdf([59, 60], 80, p).mean() - tail, 0, 1, tail)
        for tail in (0.95, 0.05)
    ]
    assert ax.collections[0].get_segments()[1][:, 1] == pytest.approx(bounds, abs=0.005)
    assert {"20", "80"} < {text.get_text() for text in ax.texts}


def test_sensitivity_lists_changed_labels_first(fitted, mixed):
    table = fitted.sensitivity(mixed[0], 3)
    changed = table.index[table["changes_label"]]
    ax = plots.sensitivity(fitted, mixed[0], factor=3, top=len(changed) + 1)
    assert f"{len(changed)} of 60 rows" in ax.get_title()
    assert ["→" in name for name in get_row_labels(ax)] == [True] * len(changed) + [False]
    assert sorted(ax.lines[0].get_xdata()[:-1]) == pytest.approx(sorted(table["weaker"][changed]))


def test_labels_are_rendered_verbatim(students):
    names = ["$\\bad$", "_身高"]
    X, y = students[0].set_axis(names, axis=1), students[1].map({"男": "_男", "女": "$\\no$"})
    X["$\\level$"] = ["$\\x$", "高", "$\\x$", "高"]
    model = BayesianNB(random_state=SEED).fit(X, y)
    for ax in (
        *(plots.density(model, name) for name in X),
        plots.decision_map(model, "_身高", "$\\level$"),
        plots.evidence(model, X.iloc[0]),
        plots.sensitivity(model, X),
    ):
        rendered = " ".join(text.get_text() for text in render_texts(ax))
        assert "_男" in rendered
        assert "$\\no$" in rendered
    assert set(X) < {text.get_text() for text in render_texts(plots.separation(model))}


def test_model_loaded_without_rows_plots_without_rug(fitted, mixed, tmp_path):
    fitted.save(tmp_path / "model.nc")
    model = load(tmp_path / "model.nc")
    assert not any(map(len, get_rug_values(plots.density(model, "height"))))
    assert all(map(len, get_rug_values(plots.density(model, "height", *mixed))))
    for ax in (plots.density(model, "ward"), plots.decision_map(model, "ward", "height"), plots.evidence(model, ROW)):
        assert render_texts(ax)
    assert get_row_labels(plots.separation(model)) == get_row_labels(plots.separation(fitted))
    with pytest.raises(InputError, match="include_rows"):
        plots.sensitivity(model, mixed[0])


@MAY_NOT_CONVERGE  # these chains are too short to converge
@pytest.mark.slow
def test_labels_do_not_overlap_with_500_columns(rng):
    y = np.arange(40) % 2
    X = rng.normal(size=(40, 500))
    X[:, 321] += 4 * y
    model = BayesianNB(draws=50, tune=100, chains=2, random_state=SEED).fit(X, y)
    for ax in (plots.separation(model), plots.evidence(model, X[0])):
        render_texts(ax)
        assert get_row_labels(ax)[0].startswith("x321")
        assert not has_overlap(ax.get_yticklabels())
    assert plots.separation_table(model)["approximate"].tolist() == [False] * 40 + [True] * 460


@MAY_NOT_CONVERGE
@pytest.mark.slow
def test_labels_do_not_overlap_with_20_classes(rng):
    codes = np.arange(200) % 20
    X = pd.DataFrame(rng.normal(size=(200, 2)) + 3 * rng.normal(size=(20, 2))[codes], columns=["a", "b"])
    model = BayesianNB(draws=100, chains=2, random_state=SEED).fit(X, [f"variety {code:02}" for code in codes])
    ridges, regions = plots.density(model, "a"), plots.decision_map(model, "a", "b")
    assert get_row_labels(ridges) == model.classes_.tolist()
    assert len({(key.get_color(), key.get_marker()) for key in regions.get_legend().get_lines()}) == 20
    for ax, names in ((ridges, ridges.get_yticklabels()), (regions, regions.texts)):
        render_texts(ax)
        assert len(names) >= 10
        assert not has_overlap(names)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X, y: plots.density(model, "hieght"), "Did you mean 'height'"),
        (lambda model, X, y: plots.density(model, ["height"]), "uses no column"),
        (lambda model, X, y: plots.density(model, "height", X), "X and y together"),
        (lambda model, X, y: plots.density(model, "height", X, y[:5]), "60 rows but y has 5"),
        (lambda model, X, y: plots.density(model, "height", X, y.replace("a", "z")), "no class 'z'"),
        (lambda model, X, y: plots.density(model, "height", X[["ward"]], y), "lacks the column 'height'"),
        (lambda model, X, y: plots.density(BayesianNB(), "height"), "not fitted"),
        (lambda model, X, y: plots.decision_map(model, "ward", "ward"), "two different columns"),
        (lambda model, X, y: plots.evidence(model, X), "one row"),
        (lambda model, X, y: plots.evidence(model, 3), "one row"),
        (lambda model, X, y: plots.evidence(model, ROW, between=["a"]), "pair of different classes"),
        (lambda model, X, y: plots.evidence(model, ROW, between=["a", "z"]), "no class 'z'"),
        (lambda model, X, y: plots.separation(model, top=0), "top=0"),
        (lambda model, X, y: plots.separation(model, ax=plt.figure()), "one matplotlib Axes"),
        (lambda model, X, y: plots.reliability(model), "result of evaluate"),
        (lambda model, X, y: plots.roc(model), "result of evaluate"),
        (lambda model, X, y: plots.learning_curve(X), "bayesnb.learning_curve"),
        (lambda model, X, y: plots.sensitivity(X, X), "got a DataFrame"),
    ],
)
def test_invalid_arguments_raise(fitted, mixed, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted, *mixed)


@pytest.fixture(scope="module")
def censored_fit():
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    lead = rng.lognormal(y, 0.8)
    X = pd.DataFrame({"lead": np.where(lead < 1, "<1", lead.round(3).astype(str)), "age": rng.normal(size=80)})
    return BayesianNB(random_state=SEED).fit(X, y), X, y


def test_censored_values_are_drawn_distinctly(censored_fit):
    model, X, y = censored_fit
    below = (X["lead"] == "<1").groupby(y).sum()
    for rows in ((), (X, y)):
        ax = plots.density(model, "lead", *rows)
        assert [len(ticks) for ticks in get_rug_values(ax)] == (40 - below).tolist()
        assert {f"{count} of 40" for count in below} < {text.get_text() for text in render_texts(ax)}
    points = plots.decision_map(model, "lead", "age").findobj(PathCollection)
    assert [(collection.get_facecolor() == 1).all(axis=1).sum() for collection in points] == below.tolist()
    assert "lead < 1" in get_row_labels(plots.evidence(model, {"lead": "<1", "age": 0}))
    assert "lead = 1" in get_row_labels(plots.evidence(model, {"lead": 1, "age": 0}))


def test_evidence_draws_one_bar_per_word(rng):
    y = np.arange(60) % 2
    counts = sparse.csr_array(rng.poisson(np.where(y[:, None], [3, 1, 1, 1], [1, 3, 1, 1])))
    model, names = BayesianNB(random_state=SEED).fit(counts, y), ["good", "bad", "tea", "cup"]
    row = sparse.csr_array([[4, 1, 1, 1]])
    ax = plots.evidence(model, row, names=names, top=2)
    *contributions, total = ax.containers[0].datavalues
    assert get_row_labels(ax) == ["good", "bad", "other words", "class prior", "total"]
    assert contributions[0] > 0 > contributions[1]
    assert sum(contributions) == pytest.approx(total, abs=0.02)
    # For a single-word document, the word's interval equals that of the total word evidence.
    row = sparse.csr_array([[4, 0, 0, 0]])
    odds = model.explain_draws(row).sel(column="(words)").diff("class")
    interval = plots.evidence(model, row).collections[0].get_segments()[0][:, 0]
    assert interval == pytest.approx(np.quantile(odds, [0.05, 0.95]), rel=0.05)
    with pytest.raises(InputError, match="4 columns"):
        plots.evidence(model, row, names=names[:3])


def test_wide_table_columns_are_all_ranked_and_plottable(rng):
    y = np.arange(30) % 2
    X = rng.normal(size=(30, 600))
    X[:, 77] += 4 * y
    model = BayesianNB(families=None, dependence="none", draws=200, random_state=SEED).fit(X, y)
    table = plots.separation_table(model)
    assert (len(table), table.index[0]) == (600, "x77")
    assert plots.density(model, table.index[-1]).has_data()


@pytest.mark.allow_warnings("ignored_values")
def test_decision_map_takes_no_evidence_from_the_missingness_of_other_columns(rng):
    y = np.arange(120) % 2
    X = pd.DataFrame(rng.normal(np.outer(2 * y - 1, [1, 1, 0])), columns=[*"abc"])
    X["c"] = X["c"].mask(rng.random(120) < np.where(y, 0.95, 0.05))
    ax = plots.decision_map(BayesianNB(gaps="informative", random_state=SEED).fit(X, y), "a", "b")
    colours = ax.findobj(QuadMesh)[0].get_array().data
    # The true log odds of the class 1 at (-0.5, -0.5) are -2, and a missing c would add 2.9.
    column, row = (ax.transLimits.transform((-0.5, -0.5)) * len(colours)).astype(int)
    shade, class_shade = 1 - colours[row, column, :3], 1 - np.array(matplotlib.colors.to_rgb(style.get_colour(0)))
    assert shade / shade.max() == pytest.approx(class_shade / class_shade.max())


@pytest.mark.allow_warnings("ignored_values")
def test_decision_map_omits_a_class_whose_only_row_is_at_a_point_mass(rng):
    y = np.arange(80) % 2
    X = pd.DataFrame({"dose": rng.lognormal(1 + y, 0.3) * (np.arange(80) % 5 > 1), "age": rng.normal(y)})
    ax = plots.decision_map(BayesianNB(random_state=SEED).fit(X, y), "dose", "age", X.iloc[[1, 2, 4]], y[[1, 2, 4]])
    assert [len(points.get_offsets()) for points in ax.findobj(PathCollection)] == [2]
