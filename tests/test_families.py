"""Each family's maths, against SciPy, quadrature and brute force."""

import ctypes
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from bayesnb import BayesianNB, Belief, InputError
from bayesnb.data.rows import Rows
from bayesnb.families.categorical import CONCENTRATION_PRIOR
from bayesnb.families.count import compute_beta_prior
from bayesnb.fitting import training
from bayesnb.fitting.settings import Settings
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.inference.compiled.native import get_log_density_address
from bayesnb.inference.compiled.packing import pack_data
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.priors.hyperpriors import Marginal, count_parameters, transform_raw_draws
from bayesnb.sources.naive.statistics import build_blocks
from tests.helpers import SEED


def build_block(X, y, sample_weight=None, **arguments):
    """Return the single unsampled block of a table, and its encoded rows."""
    settings = Settings.from_parameters(BayesianNB(**{"families": None} | arguments).get_params())
    training_data = training.read_training_table(training.TrainingInput(X, y, sample_weight), settings)
    schema, summary = training_data.inferred_schema.schema, training_data.summary
    rows = encode_sample(schema, summary.sample).rows
    (block,) = build_blocks(
        schema, training_data.statistics.by_source["naive"], rows, summary.compute_ranges(schema.names), 1.0
    )
    return block, rows


@pytest.fixture
def table(rng):
    y = np.repeat([0, 1], [7, 5])
    values = {"x": rng.lognormal(1 + y, 0.5), "n": rng.poisson(2 + 3 * y), "level": [*"aabacabccbcc"]}
    return pd.DataFrame(values), y


def get_column_name(family):
    return {"count": "n", "ordinal": "n", "categorical": "level"}.get(family, "x")


def make_hyperparameters(block, draws=1):
    values = {
        "spread_alike": 6.0,
        "typical_spread": 0.7,
        "separation": 1.5,
        "centre": 0.2,
        "likeness": 3.0,
        "ordinal_likeness": 3.0,
    }
    values |= {"count_shape": 4.0, "count_separation": 0.5, "count_centre": 1.2}
    return {
        prior.name: np.full(
            (1, draws) if prior.per_column else draws, values.get(prior.name.removeprefix("student_t_"), 1.0)
        )
        for prior in block.hyperpriors
    }


def update_normal_inverse_gamma(block, transformed_values):
    """Return the conjugate posterior's mean, pseudo-count, shape and scale."""
    count, kappa, n = 1 / 1.5**2 + len(transformed_values), 1 / 1.5**2, len(transformed_values)
    sum_of_squares = (
        n * transformed_values.var()
        + n * block.rounding_variance[0]
        + kappa * n * (transformed_values.mean() - 0.2) ** 2 / count
    )
    return (kappa * 0.2 + transformed_values.sum()) / count, count, (6 + n) / 2, (6 * 0.7**2 + sum_of_squares) / 2


def test_gaussian_draws_follow_conjugate_posterior(table, rng):
    X, y = table
    block, _ = build_block(X[["x"]], y)
    draws = block.draw_class_parameters(make_hyperparameters(block, 20_000), rng)
    transformed_values = stats.zscore(X["x"].to_numpy())
    for label in (0, 1):
        mean, count, shape, scale = update_normal_inverse_gamma(block, transformed_values[y == label])
        assert stats.kstest(draws["sd"][label, 0] ** 2, stats.invgamma(shape, scale=scale).cdf).pvalue > 0.01
        marginal = stats.t(2 * shape, mean, np.sqrt(scale / shape / count))
        assert stats.kstest(draws["mean"][label, 0], marginal.cdf).pvalue > 0.01


def test_gaussian_predictive_matches_student_t(table):
    X, y = table
    block, _ = build_block(X[["x"]], y)
    grid, origin, unit = np.linspace(-5, 20, 9), X["x"].mean(), X["x"].std(ddof=0)
    actual = BlockPosterior(block, make_hyperparameters(block)).compute_log_predictive(
        Rows.from_unlabelled(grid[:, None])
    )[..., 0]
    mean, count, shape, scale = update_normal_inverse_gamma(block, stats.zscore(X["x"].to_numpy())[y == 1])
    expected = stats.t(2 * shape, origin + unit * mean, unit * np.sqrt(scale / shape * (1 + 1 / count)))
    np.testing.assert_allclose(actual[1], expected.logpdf(grid), rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "power", "student_t", "count", "categorical"])
def test_density_matches_scipy_and_sums_to_one(family, table, rng):
    X, y = table
    block, _ = build_block(X[[get_column_name(family)]], y, families={get_column_name(family): family})
    hyper = make_hyperparameters(block)
    draws = {name: array.astype(float) for name, array in (hyper | block.draw_class_parameters(hyper, rng)).items()}
    parameters = {name: values[1, :, 0].squeeze() for name, (_, values) in block.compute_variables(draws).items()}

    def compute_density(x):
        return np.exp(block.compute_log_density(draws, np.reshape(x, (-1, 1)).astype(float))[1, :, 0, 0])

    if family in ("count", "categorical"):
        grid = np.arange(300 if family == "count" else 3)
        expected = (
            stats.nbinom(4, 4 / (4 + parameters["mean"])).pmf(grid) if family == "count" else parameters["probability"]
        )
        total = compute_density(grid).sum()
    else:
        grid, array, sd = np.linspace(0.5, 15, 9), block.columns[0].family, draws["sd"][1, 0, 0] * block.scale[0]
        centre = block.origin[0] + block.scale[0] * draws["mean"][1, 0, 0]
        if family == "power":

            def apply_power_transform(x):
                return stats.yeojohnson((np.asarray(x) - X["x"].mean()) / X["x"].std(ddof=0), array.power)

            slope = (apply_power_transform(grid + 1e-6) - apply_power_transform(grid - 1e-6)) / 2e-6
            expected = stats.norm(centre, sd).pdf(apply_power_transform(grid)) * slope
            assert array.power < 1
        else:
            expected = {
                "gaussian": stats.norm(parameters["mean"], parameters["sd"]),
                "lognormal": stats.lognorm(sd, scale=np.exp(centre)),
                "student_t": stats.t(4, parameters["mean"], parameters["sd"] / stats.t(4).std()),
            }[family].pdf(grid)
        pieces = [(0 if family == "lognormal" else -np.inf, 5), (5, np.inf)]
        total, mean, square = (
            sum(
                integrate.quad(lambda x, power=power: x**power * compute_density(x)[0], *bounds)[0] for bounds in pieces
            )
            for power in range(3)
        )
        assert (parameters["mean"], parameters["sd"]) == pytest.approx((mean, np.sqrt(square - mean**2)), rel=0.005)
        assert block.compute_cdf(draws, np.array([[5.0]]))[1].item() == pytest.approx(
            integrate.quad(lambda x: compute_density(x)[0], *pieces[0])[0]
        )
    np.testing.assert_allclose(compute_density(grid), expected, rtol=1e-5, atol=1e-12)
    assert total == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "power", "student_t", "count", "categorical"])
def test_linear_form_and_simulation_match_density(family, table, rng):
    X, y = table
    block, rows = build_block(X[[get_column_name(family)]], y, families={get_column_name(family): family})
    hyper = make_hyperparameters(block)
    draws = hyper | block.draw_class_parameters(hyper, rng)
    values = np.vstack([rows.values, [[np.nan]]])
    posterior = BlockPosterior(block, draws)
    expected_logs = posterior.compute_expected_log_density(values, posterior.compute_terms(values))
    logs = block.compute_log_density(draws, values)[..., 0]
    np.testing.assert_allclose(expected_logs, logs, atol=1e-4)
    # Under class 1, the mean of p_0 / (p_0 + p_1) equals that of p_1 / (p_0 + p_1) under class 0.
    simulated = [block.simulate_values(draws, np.full(40_000, label), rng)[..., 0] for label in (0, 1)]
    wrong = [
        special.softmax(block.compute_log_density(draws, array), axis=0)[1 - index].mean()
        for index, array in enumerate(simulated)
    ]
    assert wrong[0] == pytest.approx(wrong[1], abs=0.006)


@pytest.mark.parametrize("groups", [None, np.arange(12) % 5])
@pytest.mark.parametrize("weight", [1.0, 3.0, 0.4])
@pytest.mark.parametrize("family", ["gaussian", "lognormal", "power", "count", "categorical", "ordinal"])
def test_loo_matches_brute_force(family, weight, groups, table):
    """Compare with the predictive density from statistics recomputed without the row, at fixed hyperparameters."""
    X, y = table
    name, weights = get_column_name(family), np.r_[weight, np.ones(len(y) - 1)]
    X.loc[3, name] = None
    block, rows = build_block(X[[name]], y, weights, families={name: family})
    actual = block.build_loo_predictive(make_hyperparameters(block), replace(rows, group_ids=groups))(slice(None))[
        :, :, 0, 0
    ]
    assert not actual[:, 3].any()
    present = X[name].notna().to_numpy()
    for row in np.flatnonzero(present):
        removed_weights = (
            (np.arange(len(y)) == row) * min(weights[row], 1) if groups is None else (groups == groups[row]) * weights
        )
        values, remaining_weights = rows.values[present, 0], (weights - removed_weights)[present]
        base = np.bincount(values.astype(int), remaining_weights) + 1
        for label in (0, 1):
            in_class = y[present] == label
            expected = compute_brute_force_predictive(
                block, family, values[in_class], remaining_weights[in_class], rows.values[row, 0], base
            )
            assert actual[label, row] == pytest.approx(expected, rel=1e-5)


def compute_binary_split_log_probability(values, weights, new, base):
    low, high, concentration, probability = 0, len(base), 3, 1
    while high - low > 1:
        middle = (low + high) // 2
        half = (low, middle) if new < middle else (middle, high)
        inside, either = (weights[(start <= values) & (values < stop)].sum() for start, stop in (half, (low, high)))
        probability *= (concentration * base[slice(*half)].sum() / base[low:high].sum() + inside) / (
            concentration + either
        )
        (low, high), concentration = half, 2 * concentration
    return np.log(probability)


def compute_brute_force_predictive(block, family, values, weights, new, base):
    if family == "categorical":
        return np.log((3 * base[int(new)] / base.sum() + weights[values == new].sum()) / (3 + weights.sum()))
    if family == "ordinal":
        return compute_binary_split_log_probability(values, weights, new, base)
    if family == "count":
        first, second = compute_beta_prior(4, 1.2 * block.overall_mean[0], 0.5)
        return stats.betanbinom(4, first + 4 * weights.sum(), second + weights @ values).logpmf(new)
    transformed_values, n, kappa = block.standardise_values(values[:, None])[:, 0], weights.sum(), 1 / 1.5**2
    mean = weights @ transformed_values / n
    sum_of_squares = (
        weights @ (transformed_values - mean) ** 2
        + n * block.rounding_variance[0]
        + kappa * n / (kappa + n) * (mean - 0.2) ** 2
    )
    scale = np.sqrt((6 * 0.7**2 + sum_of_squares) / (6 + n) * (1 + 1 / (kappa + n)))
    new_value = np.array([[new]])
    predictive = stats.t(6 + n, (kappa * 0.2 + n * mean) / (kappa + n), scale)
    return predictive.logpdf(block.standardise_values(new_value)[0, 0]) + block.compute_log_jacobians(new_value)[0, 0]


@pytest.mark.parametrize("family", ["gaussian", "count"])
def test_compiled_marginal_matches_product_of_predictives(family, table, rng):
    """The marginal likelihood is the product of each value's density given those before it."""
    X, y = table
    block, rows = build_block(X[[get_column_name(family)]], y, families={get_column_name(family): family})
    data, size = block.build_model_data(), count_parameters(block.hyperpriors, 1)
    address = get_log_density_address(Marginal(block.hyperpriors, block.compute_log_marginal, data, 1))
    function, packed = (
        ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 4)(address),
        pack_data(data, 1),
    )

    def evaluate_compiled(point):
        gradient, value = np.zeros(size), np.zeros(1)
        code = function(size, *(array.ctypes.data for array in (point, gradient, value, packed)))
        return value[0], gradient, code

    def evaluate_reference(point):
        def to_unconstrained(raw):
            hyper = transform_raw_draws(block.hyperpriors, raw[None], data)
            return np.array([(np.log if prior.log else float)(hyper[prior.name].item()) for prior in block.hyperpriors])

        hyper = {
            name: array.item() for name, array in transform_raw_draws(block.hyperpriors, point[None], data).items()
        }
        slopes = [
            (to_unconstrained(point + 0.1 * step) - to_unconstrained(point))[index]
            for index, step in enumerate(np.eye(size))
        ]
        priors = zip(block.hyperpriors, to_unconstrained(point), strict=True)
        total = (
            sum(stats.norm(*prior.get_parameters(hyper, 1)).logpdf(array) for prior, array in priors)
            + np.log(slopes).sum()
        )
        return total + sum(compute_log_marginal(block, family, rows.values[y == label, 0], hyper) for label in (0, 1))

    first, second = rng.normal(size=(2, size))
    assert evaluate_compiled(first)[0] - evaluate_compiled(second)[0] == pytest.approx(
        evaluate_reference(first) - evaluate_reference(second), abs=2e-3
    )
    slopes = [
        (evaluate_compiled(first + step)[0] - evaluate_compiled(first - step)[0]) / 2e-6 for step in 1e-6 * np.eye(size)
    ]
    np.testing.assert_allclose(evaluate_compiled(first)[1], slopes, rtol=1e-4, atol=1e-6)
    assert evaluate_compiled(np.full(size, np.nan))[2] > 0
    extreme_log_density, _, code = evaluate_compiled(np.full(size, -1e4))
    assert code > 0 or extreme_log_density < -1e6


def test_categorical_grid_likelihood_matches_dirichlet_multinomial(table):
    X, y = table
    block, _ = build_block(X[["level"]], y, families={"level": "categorical"})
    counts = block.level_counts.astype(int)
    expected = [
        stats.dirichlet_multinomial(concentration * block.base_proportions, counts.sum(axis=1)).logpmf(counts).sum()
        for concentration in np.exp(CONCENTRATION_PRIOR.log_grid)
    ]
    assert np.ptp(block.compute_grid_log_likelihood()[0] - expected) < 1e-5


def compute_log_marginal(block, family, values, hyper):
    if family == "count":
        shape = hyper["count_shape"]
        prior = stats.beta(
            *compute_beta_prior(shape, hyper["count_centre"] * block.overall_mean[0], hyper["count_separation"])
        )
        grid = prior.ppf((np.arange(20_000) + 0.5) / 20_000)
        return special.logsumexp(stats.nbinom(shape, grid[:, None]).logpmf(values).sum(axis=1))
    transformed_values, degrees_of_freedom = block.standardise_values(values[:, None])[:, 0], hyper["spread_alike"]
    # The rounding variance inflates the scale; its effect on the normalising constant is subtracted.
    sum_of_squares, extra = degrees_of_freedom * hyper["typical_spread"] ** 2, len(values) * block.rounding_variance[0]
    shape = (sum_of_squares + extra) / degrees_of_freedom * (np.eye(len(values)) + hyper["separation"] ** 2)
    joint = stats.multivariate_t(np.full(len(values), hyper["centre"]), shape, degrees_of_freedom)
    return joint.logpdf(transformed_values) - degrees_of_freedom / 2 * np.log1p(extra / sum_of_squares)


@pytest.mark.parametrize(
    ("family", "belief"),
    [
        ("gaussian", Belief(mean=(2, 6), sd=(1, 3))),
        ("gaussian", Belief(mean=(-400, 900))),
        ("gaussian", Belief(sd=(0.01, 20))),
        ("gaussian", Belief(mean=(3, 3.01), sd=(2, 2.1))),
        ("lognormal", Belief(mean=(1, 9), sd=(1, 2))),
        ("power", Belief(mean=(2, 6), sd=(1, 3))),
        ("student_t", Belief(mean=(2, 6), sd=(1, 3))),
        ("count", Belief(mean=(1, 3))),
        ("count", Belief(mean=(0.5, 10))),
    ],
)
def test_belief_range_has_90_percent_prior_mass(family, belief, table, rng):
    X, y = table
    name = get_column_name(family)
    block, _ = build_block(X[[name]], y, families={name: family}, priors={name: [None, belief]})
    variables = block.compute_variables(block.sample_prior(20_000, rng))
    for quantity, (low, high) in belief.get_arguments().items():
        draws = variables[quantity][1][1, 0]
        if quantity == "sd" and family in ("lognormal", "power"):  # the sd scales with the mean, so hold the mean fixed
            draws = block.sample_prior(20_000, rng)["sd"][1, 0] * block.local_scale[1, 0]
        assert np.mean((low < draws) & (draws < high)) == pytest.approx(0.9, abs=0.02)


def test_belief_proportions_set_dirichlet_prior(table, rng):
    X, y = table
    block, _ = build_block(
        X[["level"]], y, priors={"level": [Belief(shares={"a": 0.6, "unseen": 0.1}, strength=20), None]}
    )
    proportions = np.exp(block.sample_prior(20_000, rng)["log_probability"][0])
    expected = stats.dirichlet(20 * np.array([0.6, 0.15, 0.15, 0.1]))
    np.testing.assert_allclose(proportions.mean(axis=1), expected.mean(), atol=0.005)
    np.testing.assert_allclose(proportions.var(axis=1), expected.var(), rtol=0.1)


def test_auto_selects_generating_family(rng):
    y = np.arange(400) % 2
    X = {
        "plain": rng.normal(y),
        "income": rng.lognormal(y),
        "debt": -rng.gamma(2, 1 + y),
        "visits": rng.negative_binomial(2, 0.3 - 0.1 * y),
        "ward": rng.choice([*"abc"], 400),
    }
    model = BayesianNB(families="auto", random_state=SEED).fit(X, y)
    assert list(model.families_.values()) == ["gaussian", "lognormal", "power", "count", "categorical"]
    assert any("'income': lognormal" in finding.message for finding in model.diagnostics_)


@pytest.mark.parametrize(("family", "value"), [("count", -2), ("count", 1.5), ("lognormal", 0)])
def test_value_outside_support_raises(family, value):
    X, y = pd.DataFrame({"visits": [1.0, 2, 3, 5, 2, 4]}, index=range(11, 17)), [*"aaabbb"]
    model = BayesianNB(families={"visits": family}, random_state=SEED).fit(X, y)
    X.loc[14, "visits"] = value
    for call in (lambda: model.predict(X), lambda: model.fit(X, y)):
        with pytest.raises(InputError, match=f"'visits' contains {value} in row 14.*another family"):
            call()
