"""Classification of groups of repeated measures from their pooled evidence."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnb.data.rows import Rows
from bayesnb.prediction import probabilities
from bayesnb.prediction.posterior import Posterior
from bayesnb.utils.arrays import Floats, Ints, Labels
from bayesnb.utils.limits import check_draw_limit
from bayesnb.weighting.pooling import pool_group_evidence

MAX_CHUNK_ELEMENTS = 2**23  # logits held in memory at a time


def predict_group_probabilities(
    posterior: Posterior,
    intraclass_correlation: Floats,
    rows: Rows,
    group_ids: Ints,
    group_names: pd.Index,
    classes: Labels,
    display_order: Ints,
    prob: float,
) -> pd.DataFrame:
    """Return the prediction, probabilities and intervals of each group, from the pooled evidence of its rows."""
    without_prior = replace(posterior, log_proportion=np.zeros(posterior.log_proportion.shape))
    # A row with no observed values has no evidence, and must not dilute that of the rest of its group.
    is_informative = posterior.count_observed(rows) > 0 if rows.word_counts is None else np.ones(len(rows), dtype=bool)
    is_informative |= np.bincount(group_ids, is_informative)[group_ids] == 0
    order = np.flatnonzero(is_informative)[group_ids[is_informative].argsort(kind="stable")]
    end_offsets = np.bincount(group_ids[order]).cumsum()
    check_draw_limit(
        "The logits of the largest group",
        int(np.bincount(group_ids).max()) * posterior.log_proportion.size,
        "Split that group",
    )

    chunk_statistics = []
    chunk_ids = end_offsets // max(MAX_CHUNK_ELEMENTS // posterior.log_proportion.size, 1)
    for chunk in np.split(order, end_offsets[np.flatnonzero(np.diff(chunk_ids))]):
        evidence = without_prior.reduce_logits(rows[chunk], lambda logits: logits.swapaxes(0, 1)).swapaxes(0, 1)
        logits = pool_group_evidence(evidence, group_ids[chunk], intraclass_correlation)
        logits += posterior.log_proportion[:, None]
        means = probabilities.compute_mean(logits.copy())
        chunk_statistics.append(
            probabilities.stack_mean_and_interval(means, probabilities.compute_interval(logits, prob))
        )
    statistics, classes = np.concatenate(chunk_statistics)[:, display_order], classes[display_order]
    columns = [f"p_{label}{suffix}" for label in classes for suffix in ("", "_lower", "_upper")]
    table = pd.DataFrame(statistics.reshape(len(group_names), -1), group_names.rename("group"), columns)
    table.insert(0, "prediction", classes[statistics[..., 0].argmax(axis=1)])
    return table.assign(rows=np.bincount(group_ids))
