"""Informative priors for one class in one column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import InputError

type Range = tuple[float, float]
TAIL = 0.05  # a belief's range leaves this much of the prior on each side
CONFLICT_TAIL = 0.005  # a belief conflicts if its range is disjoint from the data's 99% confidence interval


@dataclass(frozen=True)
class Belief:
    """An informative prior for one class in one column, in the data's units.

    Parameters
    ----------
    mean, sd : (low, high) or PyMC distribution, optional
        90% prior intervals of the class mean and standard deviation.
        Give either or both. A distribution, such as ``pm.Normal.dist(170, 5)``, needs the full sampler.
    shares : dict of {level: float} or PyMC distribution, optional
        For a categorical column, the expected proportion of the class at each level.
        Omitted levels divide the remaining probability equally.
    strength : float, default=10.0
        Prior sample size of `shares`.

    Examples
    --------
    >>> Belief(mean=(168, 178), sd=(4, 9))
    Belief(mean=(168, 178), sd=(4, 9))
    """

    mean: Any = None
    sd: Any = None
    shares: Any = None
    strength: float = 10.0

    def __post_init__(self) -> None:
        if (self.mean is None and self.sd is None) == (self.shares is None):
            raise InputError("A Belief takes mean, sd or both for a numeric column, or shares for a categorical one.")
        for name in ("mean", "sd"):
            value = getattr(self, name)
            if value is not None and not is_distribution(value):
                object.__setattr__(self, name, _validate_range(name, value))
        if self.shares is not None and not is_distribution(self.shares):
            shares = self.shares.values() if isinstance(self.shares, Mapping) else ()
            if not shares or not all(is_positive(proportion) for proportion in shares):
                raise InputError(f"Belief shares={self.shares!r} must map each level to a proportion above 0.")
        if not is_positive(self.strength):
            raise InputError(f"Belief strength={self.strength!r} must be a number of rows above 0.")

    def __repr__(self) -> str:
        arguments = [f"{name}={_format_argument(value)}" for name, value in self.get_arguments().items()]
        if isinstance(self.shares, Mapping):
            arguments.append(f"strength={self.strength:g}")
        return f"Belief({', '.join(arguments)})"

    def get_arguments(self) -> dict[str, Any]:
        """Return those of `mean`, `sd` and `shares` that were given.

        Returns
        -------
        dict
            The arguments by name.

        Examples
        --------
        >>> Belief(mean=(168, 178)).get_arguments()
        {'mean': (168, 178)}
        """
        return {name: getattr(self, name) for name in ("mean", "sd", "shares") if getattr(self, name) is not None}

    @property
    def is_conjugate(self) -> bool:
        return not any(map(is_distribution, self.get_arguments().values()))

    def scale_priors(self, factor: float, positive_mean: bool) -> Belief:
        """Return the belief with its ranges scaled by `factor`, on the log scale for a positive quantity.

        Parameters
        ----------
        factor : float
            Factor on the width of each range.
        positive_mean : bool
            Whether the mean must stay positive.

        Returns
        -------
        Belief
            The scaled belief.

        Examples
        --------
        >>> Belief(mean=(168, 178)).scale_priors(2, positive_mean=False)
        Belief(mean=(163.0, 183.0))
        """
        return Belief(
            _scale_range(self.mean, factor, positive_mean),
            _scale_range(self.sd, factor, True),
            self.shares,
            self.strength / factor**2,
        )


@dataclass(frozen=True)
class SavedDistribution:
    """The description of a PyMC distribution that a file stores. It cannot be sampled."""

    description: str


@dataclass(frozen=True)
class Conflict:
    """A belief that the data contradict."""

    column: str
    label: int
    quantity: str
    prior_description: str
    observed: float


def get_prior_range(value: Any) -> Range:
    """Return the 90% prior interval of a scalar belief."""
    if not is_distribution(value):
        return value
    import pymc as pm

    low, high = np.quantile(pm.draw(_require_distribution(value), 2000, random_seed=0), [TAIL, 1 - TAIL])
    return float(low), float(high)


def find_range_conflicts(column: str, label: int, belief: Belief, **observed: Floats) -> Iterator[Conflict]:
    """Yield the prior ranges disjoint from the data's interval. Each of `observed` is (low, estimate, high)."""
    for quantity, (low, estimate, high) in observed.items():
        if (value := getattr(belief, quantity)) is not None:
            prior_low, prior_high = get_prior_range(value)
            if high < prior_low or low > prior_high:
                yield Conflict(column, label, quantity, f"between {prior_low:.4g} and {prior_high:.4g}", estimate)


def is_distribution(value: object) -> bool:
    """Return whether `value` is a PyMC distribution, without importing PyMC."""
    return isinstance(value, SavedDistribution) or type(value).__module__.startswith("pytensor.")


def is_positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < np.inf


def describe_distribution(distribution: Any) -> str:
    if isinstance(distribution, SavedDistribution):
        return distribution.description
    from pymc.printing import str_for_dist

    return str(str_for_dist(distribution)).rpartition("~ ")[2]


def add_distribution(distribution: Any, name: str) -> Any:
    """Add a copy of the user's distribution to the open PyMC model."""
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size

    return pm.modelcontext(None).register_rv(change_dist_size(_require_distribution(distribution), ()), name)


def _require_distribution(distribution: Any) -> Any:
    if isinstance(distribution, SavedDistribution):
        raise InputError(
            f"A saved model keeps only the description of {distribution.description}. Set `priors` again and refit."
        )
    return distribution


def _format_argument(value: Any) -> str:
    return describe_distribution(value) if is_distribution(value) else repr(value)


def _validate_range(name: str, value: Any) -> Range:
    bounds = tuple(value) if isinstance(value, list | tuple | np.ndarray) else ()
    if len(bounds) != 2 or not all(isinstance(bound, Real) and np.isfinite(float(bound)) for bound in bounds):
        raise InputError(f"Belief {name}={value!r} must be a range of two numbers, (low, high).")
    low, high = (bound.item() if isinstance(bound, np.generic) else bound for bound in bounds)
    if low >= high:
        raise InputError(f"Belief {name}={value!r} is reversed or empty. Write it as (low, high).")
    if name == "sd" and low <= 0:
        raise InputError(f"Belief sd={value!r} must start above 0.")
    return low, high


def _scale_range(value: Any, factor: float, is_log_scale: bool) -> Any:
    if not isinstance(value, tuple):
        return value
    bounds = np.log(value) if is_log_scale else np.array(value, dtype=float)
    bounds = bounds.mean() + factor * (bounds - bounds.mean())
    return tuple(np.exp(bounds) if is_log_scale else bounds)
