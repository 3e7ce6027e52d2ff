"""Measure how much the held-out log loss rises without each source of evidence.

The remaining sources' stacking weights are refitted. A medium table determines them well, so its predictions use their
posterior mode, which is faster.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

from bayesnb import BayesianNB
from bayesnb.inspection.models import get_fit
from bayesnb.preprocessing.encoding import encode_input
from bayesnb.stacking.margins import compress_margins, compute_compression_slope
from bayesnb.stacking.model_averaging import draw_model_averaged_weights
from benchmarks import tables
from benchmarks.scoreboard import LOSS_OFFSET, compute_metrics

DRAW_COUNT = 200


def compute_loss_ratios(split: tables.Split) -> dict[str, float]:
    """Return, by source, the log loss without it divided by that with all sources."""
    fit = get_fit(BayesianNB(random_state=0).fit(split.X, split.y))
    sources, weights = fit.posterior.active_sources, fit.posterior.stacking_weights
    rows, loo_evidence = encode_input(fit.schema, split.X_test).rows, fit.training_rows.loo_evidence
    evidence = [source.compute_evidence(rows) for source in sources]
    logits = np.array([compress_margins(entry.centre, weights.margin_scale) for entry in evidence])[..., None]
    if uses_draws := split.table not in tables.MEDIUM_SUITE:
        logits = logits + [
            compute_compression_slope(entry.centre, weights.margin_scale)[..., None]
            * entry.compute_deviations(np.arange(len(rows)), DRAW_COUNT)
            for entry in evidence
        ]

    def compute_loss(omitted_index: int | None) -> float:
        indices = [index for index in range(len(sources)) if index != omitted_index]
        prior = loo_evidence.build_weight_prior([sources[index] for index in indices], weights.knots[-1])
        model = loo_evidence.build_weight_model(prior, loo_evidence.evidence[None, indices])
        if uses_draws:
            rng, exact_fractions = np.random.default_rng(0), np.zeros(len(indices))
            weight_draws = draw_model_averaged_weights(model, prior, DRAW_COUNT, rng, exact_fractions)[0]
        else:
            weight_draws = np.exp(model.find_mode()[0])[:, None]
        total = np.einsum("sd,skrd->drk", weight_draws, logits[indices]) + model.log_proportions
        probabilities = special.softmax(total, axis=-1).mean(axis=0)
        return compute_metrics(probabilities, fit.classes, split.y_test)["log loss"] + LOSS_OFFSET

    full_loss = compute_loss(None)
    return {source.name: compute_loss(index) / full_loss for index, source in enumerate(sources)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="score only every n-th split of the small suites")
    warnings.simplefilter("ignore")
    small_splits = [split for suite in tables.SUITES for split in tables.iter_splits(suite)]
    splits = [*small_splits[:: parser.parse_args().every], *tables.iter_medium_splits()]
    index = pd.MultiIndex.from_tuples([(split.size, split.table) for split in splits], names=["size", "table"])
    # A source that doesn't apply to a table changes nothing.
    log_ratios = np.log(pd.DataFrame(map(compute_loss_ratios, splits), index).fillna(1)).groupby(level=[0, 1]).mean()
    print(f"geometric mean\n{np.exp(log_ratios.groupby('size').mean()).round(3).to_string()}")
    print(f"\nlargest\n{np.exp(log_ratios.groupby('size').max()).round(2).to_string()}")


if __name__ == "__main__":
    main()
