"""The samplers, the stacking weights and the convergence diagnostics."""

import _thread
import signal
import threading

import arviz as az
import numpy as np
import pymc as pm
import pytest

from bayesnb import BayesianNB, BayesNBWarning, Belief
from bayesnb.inference.convergence import Convergence, compute_rhat_and_ess
from bayesnb.inference.nuts import Trace
from benchmarks import simulation
from tests.helpers import SEED


@pytest.mark.slow
def test_collapsed_and_full_samplers_agree(mixed):
    X, y = mixed
    arguments = {
        "families": {"income": "lognormal", "visits": "count", "smoker": "ordinal"},
        "priors": {"height": {"a": Belief(mean=(160, 170), sd=(3, 8))}, "ward": {"b": Belief(shares={"north": 0.5})}},
        "random_state": SEED,
    }
    weights = np.r_[3, 0.5, np.ones(len(y) - 2)]
    collapsed, full = (BayesianNB(sampler=sampler, **arguments).fit(X, y, weights) for sampler in ("collapsed", "full"))
    names = ["mean", "sd", "probability", *(prior.name for block in full._fit.blocks for prior in block.hyperpriors)]
    for name in names:
        first, second = (sampler.idata_["posterior"][name] for sampler in (collapsed, full))
        for quantile in (0.25, 0.5, 0.75):
            below = (second < first.quantile(quantile, ["chain", "draw"])).mean(["chain", "draw"])
            # With 500 effective draws from each sampler, this proportion has a standard error of 0.03.
            assert abs(below - quantile).max() < 0.13, name
    # With 500 effective draws from each sampler, the error of the difference is a sixteenth of the posterior's sd.
    errors = collapsed.predict_draws(X).std(["chain", "draw"]).to_numpy() / 16
    assert (abs(collapsed.predict_proba(X) - full.predict_proba(X)) < 6 * errors + 0.003).all()


@pytest.mark.slow
def test_student_t_fits_long_tails_with_distribution_belief(rng):
    X, y = simulation.GaussianClasses(np.array([[0.0, 0], [1.5, 1.5]]), np.eye(2)).draw_rows(60, rng)
    X[:, 0] = 1.5 * y + rng.standard_t(4, 60) / 2**0.5
    priors = {1: [Belief(mean=pm.Uniform.dist(0.1, 0.2)), None]}
    model = BayesianNB(families="student_t", priors=priors, random_state=SEED).fit(X, y)
    assert model.summary("mean").loc[["mean[0, x0]", "mean[1, x0]"], "mean"].to_numpy() == pytest.approx(
        [0, 1.5], abs=0.4
    )
    believed = model.idata_.posterior["mean"].sel({"class": 0, "feature": "x1"})
    assert 0.1 <= believed.min() < believed.max() <= 0.2
    assert "full_sampler" in {finding.kind for finding in model.diagnostics_}
    assert "Uniform(0.1, 0.2)" in str(model)


@pytest.mark.slow
@pytest.mark.parametrize("from_prior", [simulation.simulate_gaussian_block, simulation.simulate_categorical_block])
def test_sbc_ranks_are_uniform(from_prior):
    assert min(simulation.compute_rank_p_values(from_prior, 150).values()) > 0.002


@pytest.mark.slow
def test_sbc_ranks_detect_injected_fault():
    p_values = simulation.compute_rank_p_values(
        simulation.simulate_gaussian_block, 150, simulation.halve_sums_of_squares
    )
    assert p_values["sd"] < 1e-6


@pytest.mark.slow
def test_mean_intervals_have_nominal_coverage():
    assert min(simulation.estimate_mean_coverage(30)) >= 0.83


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No class explains")
def test_probability_intervals_cover_and_narrow_with_row_count():
    coverage, width = simulation.estimate_probability_coverage(40, 30)
    assert 0.81 <= coverage <= 0.97  # 0.85 minus the sampling error of 40 tables
    assert simulation.estimate_probability_coverage(5, 300)[1] < width / 2


def test_rhat_and_ess_match_arviz(rng):
    draws = rng.normal(size=(4, 4, 1000))
    draws[1] = draws[1].cumsum(axis=-1) * 0.01 + draws[1]
    draws[2, 0] *= 2
    draws[3, :, 1:] += 0.8 * draws[3, :, :-1]
    rhat, ess = compute_rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, [az.rhat(chains) for chains in draws], rtol=1e-4)
    np.testing.assert_allclose(ess, [az.ess(chains) for chains in draws], rtol=0.03)


def test_convergence_warning_names_parameter_statistic_and_remedy(students):
    with pytest.warns(BayesNBWarning, match=r"bulk ESS of \w+(\[..\])? is \d+, below 400.*Raise `draws`"):
        model = BayesianNB(draws=20, random_state=SEED).fit(*students)
    assert not model.diagnostics_.converged
    (finding,) = Convergence(divergences=3).list_findings()
    assert "3 draws diverged. Raise `target_accept`" in finding.message


def test_seeded_fit_is_independent_of_n_jobs(mixed):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    serial, parallel, unseeded = (
        BayesianNB(dependence="learn", random_state=seed, n_jobs=jobs).fit(*mixed).predict_draws(mixed[0])
        for seed, jobs in ((5, 1), (5, 2), (None, 2))
    )
    assert serial.equals(parallel)
    assert not serial.equals(unseeded)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.fixture
def _default_sigint_handler():
    """Restore the SIGINT handler, since a shell's background jobs ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_default_sigint_handler")
def test_keyboard_interrupt_leaves_model_unfitted(students, fitted):
    model = BayesianNB(tune=3_000_000, chains=1)
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*students)
    assert not hasattr(model, "classes_")


def test_progress_bar_is_off_without_terminal_unless_requested(students, capsys):
    BayesianNB(random_state=SEED).fit(*students)
    assert not capsys.readouterr().err
    BayesianNB(random_state=SEED, progress=True).fit(*students)
    assert "Sampling" in capsys.readouterr().err


def test_trace_concatenation_preserves_chains_and_divergences():
    first = Trace({"point": np.arange(8)[:, None]}, {"diverging": np.zeros(8, dtype=bool)})
    second = Trace({"point": np.arange(10, 18)[:, None]}, {"diverging": np.arange(8) == 7})
    joined = first.append_run(second, chains=2)
    assert joined.variables["point"].ravel().tolist() == [0, 2, 10, 12, 4, 6, 14, 16]
    assert joined.statistics["diverging"].nonzero()[0].tolist() == [7]


def test_large_poisson_counts_converge(rng):
    """The totals exceed 2²⁴, where float32 rounding would bias the gradient of the dispersion."""
    model = BayesianNB(families="count", random_state=SEED).fit(rng.poisson(1e6, (1000, 2)), np.arange(1000) % 2)
    assert model.diagnostics_.converged
    assert model.summary("sd")["mean"].to_numpy() == pytest.approx(1000, rel=0.1)
