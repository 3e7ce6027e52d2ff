"""Stacking weights, which correct for double counting of evidence: p(k | x) = softmax_k(ln π_k + Σ_s w_s e_sk).

ln w has a normal prior, which the labels update given each row's leave-one-out evidence e.
This second stage does not feed back into the class parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesnb.families.common import add_observed
from bayesnb.utils.arrays import Floats, Ints, log_sum_exp
from bayesnb.utils.parallel import map_chunks
from bayesnb.utils.softmax import fit_softmax

MAX_SINGLE_PRECISION_WEIGHT = 1e5  # total row weight, at which rounding error in the log posterior is about 0.01
MAX_EXPONENT = 80.0  # the sum of 1,000 such exponentials is finite in single precision
MODE_TOLERANCE = 0.05  # in posterior variances; the mode only centres a proposal


@dataclass(frozen=True)
class StackingModel:
    """The posterior of ln w."""

    evidence: Floats  # (source, class, row)
    log_proportions: Floats  # (class,)
    labels: Ints
    row_weights: Floats
    prior_mean: Floats  # (source,)
    prior_sd: Floats  # (source,)
    loo_exponents: Floats | float = 1.0  # (row,): the power of a row's likelihood that leaving out its group removes

    def select_sources(self, source_indices: list[int], prior_mean: Floats, prior_sd: Floats) -> StackingModel:
        """Restrict the model to `source_indices`, under a new prior."""
        return replace(self, evidence=self.evidence[source_indices], prior_mean=prior_mean, prior_sd=prior_sd)

    @cached_property
    def _logit_differences(self) -> Floats:
        """Each other class's terms minus the true class's, of shape (source + 1, class - 1, row). ln π is last."""
        terms = np.concatenate([self.evidence, np.broadcast_to(self.log_proportions[:, None], self.evidence[:1].shape)])
        row_indices, other_classes = np.arange(len(self.labels)), np.arange(len(self.log_proportions) - 1)[:, None]
        other_classes = other_classes + (other_classes >= self.labels)
        differences = terms[:, other_classes, row_indices] - terms[:, None, self.labels, row_indices]
        return differences.astype(np.float32 if self.row_weights.sum() < MAX_SINGLE_PRECISION_WEIGHT else float, "C")

    def compute_log_likelihoods(self, weights: Floats) -> Floats:
        """Compute (point, row) ln p(label | x) = -ln(1 + Σ_other classes exp(logit difference)) at (point, source)."""
        differences = self._logit_differences
        factors = np.column_stack([weights, np.ones(len(weights))]).astype(differences.dtype)
        logits = (factors @ differences.reshape(len(differences), -1)).reshape(len(weights), *differences.shape[1:])
        if logits.max(initial=0) > MAX_EXPONENT:
            return -log_sum_exp(np.concatenate([logits, np.zeros_like(logits[:, :1])], axis=1), 1).astype(float)
        np.maximum(logits, -MAX_EXPONENT, out=logits)  # subnormal results are slow
        totals = np.exp(logits, out=logits).sum(axis=1)
        totals += 1
        return np.negative(np.log(totals, out=totals), dtype=float)

    def compute_log_posterior(self, log_weights: Floats) -> Floats:
        """Compute the (point,) log of likelihood × prior at (point, source) `log_weights`."""
        log_likelihood = map_chunks(
            lambda chunk: self.compute_log_likelihoods(np.exp(log_weights[chunk])) @ self.row_weights,
            len(log_weights),
            self._logit_differences[0].size,
            min_chunk_size=8,
        )
        squared_distances = (((log_weights - self.prior_mean) / self.prior_sd) ** 2).sum(axis=1)
        return log_likelihood - squared_distances / 2 - np.log(np.sqrt(2 * np.pi) * self.prior_sd).sum()

    def find_mode(self) -> tuple[Floats, Floats]:
        """Return the (source,) posterior mode of ln w, and the Fisher information there."""

        def compute_logits(log_weights: Floats) -> tuple[Floats, Floats]:
            weighted_evidence = np.exp(log_weights)[:, None, None] * self.evidence
            return weighted_evidence.sum(axis=0) + self.log_proportions[:, None], weighted_evidence

        return fit_softmax(
            compute_logits, self.labels, self.row_weights, self.prior_mean, self.prior_sd, MODE_TOLERANCE
        )

    def build_pymc_model(self, source_names: list[str], classes: list[Any]) -> Any:
        """Build the equivalent PyMC model."""
        import pymc as pm

        with pm.Model(model=None, coords={"source": source_names, "class": classes}) as model:
            weight = pm.LogNormal("evidence_weight", self.prior_mean, self.prior_sd, dims="source")
            logits = self.log_proportions + self.evidence.T @ weight
            add_observed("y", pm.Categorical, {"logit_p": logits}, self.labels, self.row_weights)
        return model
