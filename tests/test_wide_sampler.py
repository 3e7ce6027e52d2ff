"""The sampler for many Gaussian columns, against brute force and against NUTS on every hyperparameter at once."""

import numpy as np
import pytest
from scipy import special, stats

from bayesnb import BayesianNB, Belief
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.inference.convergence import compute_rhat_and_ess
from bayesnb.inference.quadrature import marginal
from bayesnb.inference.quadrature.axes import Axis
from bayesnb.inference.quadrature.conditional import Conditional, Statistics
from bayesnb.inference.quadrature.surface import fit_surface
from bayesnb.inference.runs import sample_blocks
from bayesnb.inference.settings import SamplerSettings
from tests.helpers import SEED


def simulate_table(rows, columns, classes=2, useful=5, effect=1.5, unequal=0.0):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    X = rng.normal(size=(rows, columns)) * np.exp(unequal * rng.normal(size=(classes, columns)))[y]
    X[:, :useful] += effect * np.linspace(-1, 1, classes)[y, None]
    return X, y


@pytest.fixture
def build_block(monkeypatch):
    """Return a function that builds the block that a fit would sample."""

    class BlockCaptured(Exception):
        pass

    def capture_blocks(blocks, *_):
        raise BlockCaptured(*blocks)

    def build_from_table(X, y, **arguments):
        with monkeypatch.context() as patch, pytest.raises(BlockCaptured) as caught:  # noqa: PT012
            patch.setattr("bayesnb.inference.runs.sample_blocks", capture_blocks)
            BayesianNB(families=None, dependence="none", **arguments).fit(X, y)
        return caught.value.args[0]

    return build_from_table


def sample_block(block):
    (result,), (run,) = sample_blocks([block], None, range(block.class_count), SamplerSettings(), seed=SEED)
    assert run.convergence.is_converged
    return result.draws


def test_column_likelihood_and_draws_match_brute_force(rng):
    groups = [np.array([-1.2, -0.4, -0.9, 0.1]), np.array([0.3, 1.6, 0.8])]
    class_statistics = [[[len(values)], [values.mean()], [values.var() * len(values)]] for values in groups]
    statistics = Statistics(*np.array(class_statistics).swapaxes(0, 1))
    centre, log_scale = np.meshgrid(np.linspace(-5, 5, 41), np.linspace(-5, 3, 33))

    def compute_log_joint(degrees_of_freedom, separation):
        """A class's values are multivariate Student-t."""
        logs = stats.norm.logpdf(centre) + stats.norm(-0.3).logpdf(log_scale)
        for values in groups:
            density = stats.multivariate_t(shape=np.eye(len(values)) + separation**2, df=degrees_of_freedom)
            logs += (
                density.logpdf((values - centre[..., None]) / np.exp(log_scale[..., None])) - len(values) * log_scale
            )
        return logs

    degrees_of_freedom, separation = np.array([3.0, 40, 3, 500]), np.array([1.0, 0.1, 6, 1.5])
    exact = special.logsumexp(list(map(compute_log_joint, degrees_of_freedom, separation, strict=True)), axis=(1, 2))
    (actual,) = Conditional(statistics, 1.0, degrees_of_freedom, separation).compute_log_likelihood(nodes=21)
    np.testing.assert_allclose(actual - actual[0], exact - exact[0], atol=2e-3)

    centres, scales = Conditional(statistics, 1.0, np.full(40_000, 3.0), np.ones(40_000)).draw_parameters(rng)
    probabilities = special.softmax(compute_log_joint(3.0, 1.0))
    for draws, grid in ((centres, centre), (np.log(scales), log_scale)):
        mean = (probabilities * grid).sum()
        assert draws.mean() == pytest.approx(mean, abs=0.01)
        assert draws.var() == pytest.approx((probabilities * (grid - mean) ** 2).sum(), rel=0.03)


def test_surface_locates_narrow_ridge_outside_initial_bounds():
    truth = stats.multivariate_normal([0.3, 7, -2], np.array([[1, 0, 0], [0, 1, -0.97], [0, -0.97, 1]]) * 0.05**2)

    def log_likelihood(*points):
        return truth.logpdf(np.stack(np.meshgrid(*points, indexing="ij"), axis=-1))

    surface = fit_surface(log_likelihood, lambda *_: 0, (Axis(-5, 5, 5), Axis(-5, 5, 12), Axis(-5, 5, 12)))
    points = np.reshape(np.meshgrid(*surface.grid, indexing="ij"), (3, -1))
    np.testing.assert_allclose(points @ surface.grid_probabilities.ravel(), truth.mean, atol=1e-3)
    np.testing.assert_allclose(
        np.cov(points, aweights=surface.grid_probabilities.ravel(), bias=True), truth.cov, atol=3e-5
    )


def test_discontinuous_likelihood_has_no_surface():
    def log_likelihood(*points):
        first, second, third = np.ix_(*points)
        return -(first**2) - second**2 - third**2 + 2 * np.sign(np.sin(9 * third))

    assert fit_surface(log_likelihood, lambda *_: 0, (Axis(-5, 5, 5), Axis(-5, 5, 12), Axis(-5, 5, 12))) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        {"rows": 200},
        {"rows": 8, "useful": 0},
        {"rows": 30, "classes": 5, "useful": 60, "unequal": 0.8},
        {"rows": 40, "useful": 1, "effect": 1e3},
    ],
    ids=["few useful", "few rows", "unequal scales", "one separating column"],
)
def test_wide_sampler_matches_nuts_on_every_hyperparameter(shape, build_block, monkeypatch):
    X, y = simulate_table(columns=60, **shape)
    X[::3, 7] = np.nan
    block = build_block(X, y, priors={8: [Belief(mean=(-1, 1)), *[None] * y.max()]})
    assert marginal.build_shared_marginal(block.hierarchy_statistics, block.prior_scale) is not None
    actual = sample_block(block)
    monkeypatch.setattr(marginal, "MIN_QUADRATURE_COLUMNS", np.inf)
    joint = sample_block(block)

    assert actual.keys() == joint.keys()
    for name in joint:
        # If the samplers agree, the ranks of one's draws among the other's are uniform.
        first, second = (draws[name].reshape(-1, 4000) for draws in (actual, joint))
        ranks = np.array(
            [np.searchsorted(np.sort(values), queries) / 4000 for values, queries in zip(second, first, strict=True)]
        )
        error = np.sqrt(
            sum(1 / compute_rhat_and_ess(values.reshape(-1, 4, 1000))[1] for values in (first, second)) / 12
        )
        assert (abs(ranks.mean(axis=1) - 0.5) / error).max() < 5.5, name  # the largest of hundreds
        assert ranks.var() * 12 == pytest.approx(1, abs=0.15 if len(ranks) == 1 else 0.05), name


def test_wide_block_thins_column_draws_and_regenerates_on_request(build_block):
    block = build_block(*simulate_table(rows=40, columns=1500))
    draws = sample_block(block)
    assert draws["separation_level"].shape == (4000,)
    assert draws["separation"].shape == (1500, 500)
    assert draws["mean"].shape == (2, 1500, 500)
    assert set(np.median(draws["separation"], axis=1).argsort()[-5:]) == set(range(5))

    column_indices = np.array([900, 2])
    chosen, again = (
        BlockPosterior(block, draws).select_columns(indices).draws for indices in (column_indices, column_indices)
    )
    assert chosen.keys() == draws.keys()
    assert chosen["mean"].shape == (2, 2, 4000)
    np.testing.assert_array_equal(chosen["mean"], again["mean"])
    for name in ("separation", "typical_spread", "centre", "mean", "sd"):
        assert stats.ks_2samp(chosen[name], draws[name][..., column_indices, :], axis=-1).pvalue.min() > 1e-3
