"""The settings of NUTS, and their adjustments for each kind of model."""

from dataclasses import dataclass, replace

MAX_SHALLOW_PARAMETERS = 100  # with more, the shared hyperparameters need long trajectories to mix
SHALLOW_TREE_DEPTH = 2  # three leapfrog steps suffice for most collapsed posteriors; a retry uses more
COLLAPSED_TREE_DEPTH = 7  # these posteriors need 3 to 5; deeper trees would only prolong a failing run


@dataclass(frozen=True)
class SamplerSettings:
    draws: int = 1000
    chains: int = 4
    tune: int = 150  # the affine reparameterisation leaves little to adapt
    target_accept: float = 0.8
    thin: int = 1
    max_depth: int = 10
    use_full_model: bool = False  # sample the class parameters too, even where they integrate out
    is_nearly_normal: bool = False  # integrate the standard normal term exactly, and only the residual numerically
    progress: bool | None = None

    @property
    def total_draws(self) -> int:
        return self.chains * self.draws

    def configure_collapsed_model(self, parameter_count: int) -> SamplerSettings:
        """Use a few long steps, since the reparameterised posterior is close to a standard normal."""
        use_shallow_trees = (
            parameter_count <= MAX_SHALLOW_PARAMETERS and self.target_accept <= SamplerSettings.target_accept
        )
        return replace(
            self, is_nearly_normal=True, max_depth=SHALLOW_TREE_DEPTH if use_shallow_trees else COLLAPSED_TREE_DEPTH
        )

    def configure_shared_model(self) -> SamplerSettings:
        """Use small steps, which are cheap here. With mostly uninformative columns, the posterior has a sharp edge."""
        return replace(self, target_accept=max(self.target_accept, 0.95), max_depth=COLLAPSED_TREE_DEPTH)

    def configure_full_model(self) -> SamplerSettings:
        """Use longer tuning and smaller steps, since the class parameters are only approximately standardised."""
        return replace(self, tune=2 * self.tune, target_accept=max(self.target_accept, 0.9))

    def increase_max_depth(self) -> SamplerSettings:
        return replace(self, max_depth=max(self.max_depth, COLLAPSED_TREE_DEPTH))

    def configure_retry(self, has_diverged: bool) -> SamplerSettings:
        """Double the tuning and the draws before thinning, and allow deeper trees. After a divergence, reduce steps."""
        target_accept = 1 - (1 - self.target_accept) / 8 if has_diverged else self.target_accept
        extended_settings = replace(self.increase_max_depth(), tune=2 * self.tune, thin=2 * self.thin)
        return replace(extended_settings, target_accept=target_accept, is_nearly_normal=False)
