"""The convergence diagnostics and findings of a fit."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from bayesnb.inference.convergence import Convergence
from bayesnb.utils.exceptions import Finding


@dataclass(frozen=True)
class Diagnostics:
    """Convergence diagnostics and findings of a fit, as held by `BayesianNB.diagnostics_`.

    Iteration, indexing and `len` apply to the findings.

    Attributes
    ----------
    max_rhat : float
        Largest rank-normalised R-hat among the parameters that NUTS sampled.
    min_ess : float
        Smallest bulk effective sample size (ESS) among those parameters. Infinite if there are none.
    divergences : int
        Number of divergent draws.
    weight_ess : float
        Effective size of the weighted sample from which the stacking weights are drawn. Infinite if they are fixed.
    findings : tuple of Finding
        Warnings and notes about the data, the priors and the sampler.
    converged : bool
        Whether `max_rhat` is at most 1.01, `min_ess` and `weight_ess` are at least 400, and no draw diverged.

    Examples
    --------
    >>> from bayesnb import BayesianNB
    >>> X, y = [[1.0], [1.4], [1.1], [5.0], [5.3], [4.8]], ["a", "a", "a", "b", "b", "b"]
    >>> diagnostics = BayesianNB(random_state=0).fit(X, y).diagnostics_
    >>> diagnostics.converged, diagnostics.divergences
    (True, 0)
    >>> [finding.kind for finding in diagnostics if finding.level == "warning"]
    []
    """

    max_rhat: float
    min_ess: float
    divergences: int
    weight_ess: float
    findings: tuple[Finding, ...]

    @classmethod
    def from_convergence(cls, convergence: Convergence, weight_ess: float, findings: Iterable[Finding]) -> Diagnostics:
        """Combine the convergence statistics of the sampler with `weight_ess` and the findings."""
        return cls(convergence.max_rhat, convergence.min_ess, convergence.divergences, weight_ess, tuple(findings))

    @property
    def converged(self) -> bool:
        """Whether NUTS and the sampler of the stacking weights met the R-hat, ESS and divergence criteria."""
        return all(finding.kind not in ("convergence", "weight_sample") for finding in self)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, index: int) -> Finding:
        return self.findings[index]

    def to_frame(self) -> pd.DataFrame:
        """Return the findings as a table.

        Returns
        -------
        DataFrame of shape (n_findings, 4)
            The `kind`, `level`, `message` and `columns` of each finding.

        Examples
        --------
        >>> note = Finding("correlation", "note", "Two columns are strongly correlated.", ("x0", "x1"))
        >>> Diagnostics(1.002, 2500.0, 0, 900.0, (note,)).to_frame()[["kind", "level", "columns"]]
                  kind level   columns
        0  correlation  note  (x0, x1)
        """
        return pd.DataFrame(map(asdict, self), columns=["kind", "level", "message", "columns"])

    def __str__(self) -> str:
        metrics = []
        if np.isfinite(self.min_ess):
            metrics.append(
                f"R-hat ≤ {self.max_rhat:.3f}, bulk ESS ≥ {self.min_ess:.0f}, {self.divergences} divergences"
            )
        if np.isfinite(self.weight_ess):
            metrics.append(f"stacking weights' ESS {self.weight_ess:.0f}")
        status = f"{'Converged' if self.converged else 'Not converged'}: {'; '.join(metrics)}."
        return "\n".join([status if metrics else "No column required sampling.", *map(str, self)])
