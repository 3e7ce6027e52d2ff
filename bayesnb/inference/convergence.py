"""Rank-normalised R-hat and bulk ESS (Vehtari and others, 2021), for many parameters at once.

ArviZ computes the same values, but one parameter at a time, which takes longer than sampling.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, special

from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import Finding
from bayesnb.utils.parallel import map_chunks

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_TIED_FRACTION = 0.05  # of a parameter's draws, up to which ties are broken arbitrarily, for speed


@dataclass(frozen=True)
class Convergence:
    """The worst diagnostics among the sampled parameters."""

    max_rhat: float = 1.0
    min_ess: float = np.inf
    divergences: int = 0
    rhat_parameter: str = ""
    ess_parameter: str = ""
    notes: tuple[Finding, ...] = ()  # about the compiler or the sampler

    @classmethod
    def from_draws(cls, draws: Floats, names: list[str], chains: int, divergences: int) -> Convergence:
        """Compute the diagnostics of (parameter, draw) `draws`, in which the chains are concatenated."""
        by_chain = draws.reshape(len(draws), chains, -1)
        metrics = map_chunks(
            lambda chunk: np.column_stack(compute_rhat_and_ess(by_chain[chunk])), len(draws), draws.shape[1]
        )
        rhat, ess = np.nan_to_num(metrics[:, 0], nan=np.inf, posinf=np.inf), np.nan_to_num(metrics[:, 1])
        return cls(float(rhat.max()), float(ess.min()), divergences, names[rhat.argmax()], names[ess.argmin()])

    def __add__(self, other: Convergence) -> Convergence:
        worst_rhat = max(self, other, key=lambda result: result.max_rhat)
        worst_ess = min(self, other, key=lambda result: result.min_ess)
        divergences = self.divergences + other.divergences
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Convergence(
            worst_rhat.max_rhat,
            worst_ess.min_ess,
            divergences,
            worst_rhat.rhat_parameter,
            worst_ess.ess_parameter,
            notes,
        )

    @property
    def is_converged(self) -> bool:
        return not self.divergences and self.max_rhat <= MAX_RHAT and self.min_ess >= MIN_ESS

    @property
    def is_nearly_converged(self) -> bool:
        """Whether doubling the number of draws should achieve convergence."""
        return not self.divergences and self.max_rhat <= 2 * MAX_RHAT - 1 and self.min_ess >= MIN_ESS / 2

    def list_findings(self) -> list[Finding]:
        problems = []
        if self.max_rhat > MAX_RHAT:
            problems.append(f"R-hat of {self.rhat_parameter} is {self.max_rhat:.3f}, above {MAX_RHAT}")
        if self.min_ess < MIN_ESS:
            problems.append(f"bulk ESS of {self.ess_parameter} is {self.min_ess:.0f}, below {MIN_ESS}")
        remedies = ["`draws`"] if problems else []
        if self.divergences:
            problems.append(f"{self.divergences} draws diverged")
            remedies.append("`target_accept` toward 0.99")
        message = f"The sampler did not converge: {'; '.join(problems)}. Raise {' and '.join(remedies)}."
        return [*self.notes] if self.is_converged else [Finding("convergence", "warning", message), *self.notes]


def compute_rhat_and_ess(draws: Floats) -> tuple[Floats, Floats]:
    """Compute the (parameter,) R-hat and bulk ESS of (parameter, chain, draw) `draws`."""
    half_length = draws.shape[-1] // 2
    split_chains = np.concatenate([draws[..., :half_length], draws[..., -half_length:]], axis=1)
    bulk_scores, median = _rank_normalise(split_chains)
    folded_scores, _ = _rank_normalise(np.abs(split_chains - median))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(_compute_rhat(bulk_scores), _compute_rhat(folded_scores)), _compute_ess(bulk_scores)


@lru_cache(maxsize=4)
def _compute_normal_quantiles(draw_count: int) -> Floats:
    return special.ndtri((np.arange(1, draw_count + 1) - 3 / 8) / (draw_count + 1 / 4))


def _rank_normalise(draws: Floats) -> tuple[Floats, Floats]:
    """Return the normal score of each draw's rank, and each parameter's median."""
    flattened = draws.reshape(len(draws), -1)
    order, size = flattened.argsort(axis=1), flattened.shape[1]
    sorted_draws, scores = np.take_along_axis(flattened, order, axis=1), np.empty(flattened.shape)
    np.put_along_axis(scores, order, _compute_normal_quantiles(size), axis=1)
    for index in np.flatnonzero((sorted_draws[:, 1:] == sorted_draws[:, :-1]).mean(axis=1) > MAX_TIED_FRACTION):
        first, last = (np.searchsorted(sorted_draws[index], flattened[index], side) for side in ("left", "right"))
        scores[index] = special.ndtri(((first + last + 1) / 2 - 3 / 8) / (size + 1 / 4))  # of the mean rank
    return scores.reshape(draws.shape), sorted_draws[:, size // 2 - 1 : size // 2 + 1].mean(axis=1)[:, None, None]


def _compute_rhat(draws: Floats) -> Floats:
    chain_length, within_variance = draws.shape[-1], draws.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt((chain_length - 1) / chain_length + draws.mean(axis=-1).var(axis=-1, ddof=1) / within_variance)


def _compute_ess(draws: Floats) -> Floats:
    """Compute the effective sample size with Geyer's initial monotone sequence."""
    chain_length, draw_count = draws.shape[-1], draws[0].size
    means, fft_length = draws.mean(axis=-1, keepdims=True), fft.next_fast_len(2 * chain_length, real=True)
    spectrum = fft.rfft((draws - means).astype(np.float32), fft_length)
    autocovariance = (
        fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), fft_length)[:, :chain_length] / chain_length
    )
    within_variance = autocovariance[:, :1] * chain_length / (chain_length - 1)
    autocorrelation = 1 - (within_variance - autocovariance) / (autocovariance[:, :1] + means.var(axis=1, ddof=1))
    autocorrelation[:, 0] = 1
    pair_sums = autocorrelation[:, : chain_length // 2 * 2].reshape(len(draws), -1, 2).sum(axis=-1)
    autocorrelation_time = 2 * np.minimum.accumulate(pair_sums, axis=1).clip(min=0).sum(axis=1) - 1
    return draw_count / np.maximum(autocorrelation_time, 1 / np.log10(draw_count))
