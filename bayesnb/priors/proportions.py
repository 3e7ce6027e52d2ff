"""The class proportions: π ~ Dirichlet(1, …, 1), unless the user gives `class_prior`."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from bayesnb.data.setting_keys import resolve_class_keys
from bayesnb.priors.belief import is_positive
from bayesnb.utils.arrays import Floats, Labels, draw_log_gamma, log_normalise
from bayesnb.utils.exceptions import InputError, emit_warning, format_value

SUM_TOLERANCE = 0.011  # how far proportions such as 0.33, 0.33 and 0.33 may fall from a sum of 1


@dataclass(frozen=True)
class ClassPrior:
    proportions: Floats  # (class,)
    strength: float | None  # the prior sample size; None if they are known exactly

    @classmethod
    def create_uniform(cls, class_count: int) -> ClassPrior:
        return cls(np.full(class_count, 1 / class_count), class_count)

    @classmethod
    def from_settings(cls, class_prior: Any, strength: Any, classes: Labels) -> ClassPrior:
        if strength is not None and not is_positive(strength):
            raise InputError(f"class_prior_strength={strength!r} must be a number of rows above 0, or None.")
        if class_prior is None:
            if strength is not None:
                raise InputError("class_prior_strength says how well class_prior is known. Give class_prior too.")
            return cls.create_uniform(len(classes))
        proportions = resolve_class_keys(class_prior, classes, "class_prior")
        for label, proportion in zip(classes, proportions, strict=True):
            if not (isinstance(proportion, Real) and (proportion == 0 or is_positive(proportion))):
                raise InputError(
                    f"class_prior has {proportion} for class {format_value(label)}. Give it a proportion of 0 or more."
                )
        if not any(proportions):
            raise InputError("class_prior gives every class a proportion of 0. Make at least one positive.")
        total = sum(proportions)
        # Numbers of 1 or more are ratios. Fractions are meant as proportions, so a wrong sum suggests a typo.
        if max(proportions) < 1 and abs(total - 1) > SUM_TOLERANCE:
            emit_warning(
                f"The proportions in class_prior add up to {total:.3g}, and were rescaled to add up to 1. Check them."
            )
        return cls(np.array(proportions, dtype=float) / total, None if strength is None else float(strength))

    def scale_priors(self, factor: float) -> ClassPrior:
        return self if self.strength is None else ClassPrior(self.proportions, self.strength / factor**2)

    def compute_posterior_mean(self, class_weight: Floats) -> Floats:
        if self.strength is None:
            return self.proportions
        return (self.strength * self.proportions + class_weight) / (self.strength + class_weight.sum())

    def draw_log_proportions(self, class_weight: Floats, draw_count: int, rng: np.random.Generator) -> Floats:
        """Draw ln π as (class, draw), given each class's total weight."""
        if self.strength is None:
            with np.errstate(divide="ignore"):
                return np.repeat(np.log(self.proportions)[:, None], draw_count, axis=1)
        concentration = np.repeat((self.strength * self.proportions + class_weight)[:, None], draw_count, axis=1)
        return log_normalise(draw_log_gamma(concentration, rng))

    def compute_log_density(self, log_proportion: Floats) -> Floats:
        """Return the (draw,) log density over the classes of positive proportion, or 0 if those are fixed."""
        if self.strength is None:
            return np.zeros(log_proportion.shape[1])
        concentration = self.strength * self.proportions[self.proportions > 0]
        log_normaliser = special.gammaln(self.strength) - special.gammaln(concentration).sum()
        return log_normaliser + (concentration - 1) @ log_proportion[self.proportions > 0]

    def __str__(self) -> str:
        if self.strength is None:
            return "known exactly"
        return f"prior sample size {self.strength:g}, updated by the data"


def estimate_class_proportions(class_weight: Floats) -> Floats:
    """Compute the posterior mean of the class proportions under the uniform Dirichlet prior."""
    return (class_weight + 1) / (class_weight + 1).sum()
