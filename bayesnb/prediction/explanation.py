"""Additive contributions of the columns to a prediction's log odds."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesnb.data.rows import Rows
from bayesnb.prediction.early_stopping import MIN_INTERVAL_DRAWS
from bayesnb.prediction.interactions import describe_interacting_columns
from bayesnb.prediction.labelled import label_draw_axes
from bayesnb.prediction.outliers import RobustPosterior
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.sources.protocols import SupportsWordContributions
from bayesnb.stacking.margins import compress_contributions
from bayesnb.utils.arrays import Floats, Ints, Labels, compute_central_interval
from bayesnb.utils.limits import check_draw_limit
from bayesnb.utils.parallel import map_chunks

PRIOR_LABEL, WORDS_LABEL, OTHER_WORDS = "(class prior)", "(words)", "(other words)"
TOP_WORD_COUNT = 10
MAX_ELEMENTS_PER_ROW = 2**21  # classes × columns × draws for each input row; a wide table uses fewer draws
SUMMARY_COLUMNS = ["evidence", "lower", "upper"]


def get_contribution_names(posterior: RobustPosterior) -> list[str]:
    return [PRIOR_LABEL, *posterior.schema.names, *([WORDS_LABEL] if posterior.schema.vocabulary else [])]


def compute_contributions(posterior: RobustPosterior, rows: Rows, draw_count: int) -> Floats:
    """Compute (row, class, contribution, draw): ln π, then each column's weighted evidence, centred over the classes.

    In each of the first `draw_count` draws, the sums of two classes differ by their log odds.
    """
    if not len(rows.list_outliers()[0]):
        return _compute_inlier_contributions(posterior, rows, draw_count).swapaxes(0, 1)
    hypotheses = posterior.build_hypotheses(rows)
    contributions = _compute_inlier_contributions(posterior, hypotheses.rows, draw_count)
    outlier_evidence = hypotheses.outlier_evidence - hypotheses.outlier_evidence.mean(axis=0)
    contributions[:, :, 1 : 1 + len(posterior.schema.columns)] += outlier_evidence[..., None]
    return hypotheses.select_draws(contributions).swapaxes(0, 1)


def _compute_inlier_contributions(posterior: RobustPosterior, rows: Rows, draw_count: int) -> Floats:
    """Compute the (class, row, contribution, draw) contributions of rows that have no outliers."""
    schema = posterior.schema
    rows, unweighted = posterior.separate_contributions(rows, draw_count)
    contributions = np.zeros(
        (len(posterior.log_proportion), len(rows), len(get_contribution_names(posterior)), draw_count)
    )
    for source, weight in zip(
        posterior.active_sources,
        posterior.stacking_weights.interpolate_draws(posterior.count_observed(rows)),
        strict=True,
    ):
        weighted_evidence = weight[:, None, :draw_count] * compress_contributions(
            source.compute_contributions(rows, draw_count),
            source.compute_evidence(rows).centre,
            posterior.stacking_weights.margin_scale,
        )
        if not source.is_tabular:
            contributions[:, :, -1:] += weighted_evidence
            continue
        parent_indices = 1 + schema.parent_indices[source.column_indices]
        # Indicators are added to their parent column.
        np.add.at(np.moveaxis(contributions, 2, 0), parent_indices, np.moveaxis(weighted_evidence, 2, 0))
    contributions[:, :, 1 : 1 + len(schema.columns)] += unweighted
    contributions -= contributions.mean(axis=0)
    contributions[:, :, 0] = posterior.log_proportion[:, None, :draw_count]
    return contributions


def build_contribution_draws(posterior: RobustPosterior, encoded: EncodedTable, classes: Labels) -> xr.DataArray:
    """Compute the contributions as a (chain, draw, row, class, column) DataArray."""
    rows, names = encoded.rows, get_contribution_names(posterior)
    elements_per_row = posterior.log_proportion.size * len(names)
    check_draw_limit("The result", len(rows) * elements_per_row, "Pass fewer rows at a time")
    contributions = map_chunks(
        lambda chunk: compute_contributions(posterior, rows[chunk], posterior.draw_count), len(rows), elements_per_row
    )
    return label_draw_axes(
        contributions, posterior.chains, "evidence", {"row": encoded.index, "class": classes, "column": names}
    )


def build_contribution_table(
    posterior: RobustPosterior, encoded: EncodedTable, prob: float, classes: Labels, display_order: Ints
) -> pd.DataFrame:
    """Summarise the contributions by row, class and column.

    The multinomial source lists each row's most influential words, followed by the sum of the remaining words.
    """
    rows, names = encoded.rows, get_contribution_names(posterior)
    contributions_per_row = len(classes) * len(names)
    draw_count = min(posterior.draw_count, max(MAX_ELEMENTS_PER_ROW // contributions_per_row, MIN_INTERVAL_DRAWS))

    def summarise_chunk(chunk: slice) -> Floats:
        return _summarise_draws(compute_contributions(posterior, rows[chunk], draw_count), prob)

    statistics = map_chunks(
        summarise_chunk,
        len(rows),
        contributions_per_row * draw_count,
        min_chunk_size=4 if contributions_per_row * draw_count < 2**20 else 1,
    )
    name_codes = np.tile(np.arange(len(names)), (len(rows), 1))
    if vocabulary := posterior.schema.vocabulary:
        word_statistics, word_indices = _summarise_word_contributions(posterior, rows, prob)
        statistics = np.concatenate([statistics[:, :, :-1], word_statistics], axis=2)
        unique_words, word_codes = np.unique(word_indices, return_inverse=True)
        word_codes = np.where(word_indices < 0, -1, len(names) + word_codes)
        name_codes = np.hstack([name_codes[:, :-1], word_codes, name_codes[:, -1:]])
        names = [*names[:-1], OTHER_WORDS, *(vocabulary[word] if word >= 0 else "(no word)" for word in unique_words)]

    statistics, classes = statistics[:, display_order], classes[display_order]
    row_codes, row_names = pd.factorize(encoded.index.to_flat_index(), use_na_sentinel=False)
    row_indices, class_indices, column_indices = np.nonzero(
        np.broadcast_to(name_codes[:, None] >= 0, statistics.shape[:-1])
    )
    # Levels in input order keep the codes sorted, which pandas requires for slicing.
    index = pd.MultiIndex(
        [row_names.to_flat_index(), classes, names],
        [row_codes[row_indices], class_indices, name_codes[row_indices, column_indices]],
        names=["row", "class", "column"],
    )
    is_outlier = np.pad(encoded.is_outlier, ((0, 0), (1, name_codes.shape[1])))
    return pd.DataFrame(statistics[row_indices, class_indices, column_indices], index, SUMMARY_COLUMNS).assign(
        wild=is_outlier[row_indices, column_indices],
        interacts_with=describe_interacting_columns(posterior, names)[index.codes[-1]],
    )


def _summarise_draws(contributions: Floats, prob: float) -> Floats:
    """Replace the last (draw) axis by the mean and the bounds of the equal-tailed interval."""
    with np.errstate(invalid="ignore"):  # a class whose proportion is 0 has ln π = -inf
        statistics = np.stack([contributions.mean(axis=-1), *compute_central_interval(contributions, prob)], axis=-1)
    return np.where(np.isnan(statistics), -np.inf, statistics)


def _summarise_word_contributions(posterior: RobustPosterior, rows: Rows, prob: float) -> tuple[Floats, Ints]:
    """Return (row, class, top words + remainder, statistic) summaries and (row, word) vocabulary indices, or -1."""
    source_index, source = next(
        (index, source)
        for index, source in enumerate(posterior.active_sources)
        if isinstance(source, SupportsWordContributions)
    )
    top_words = source.explain_words(rows, TOP_WORD_COUNT)

    def summarise_chunk(chunk: slice) -> Floats:
        weight = posterior.stacking_weights.interpolate_draws(posterior.count_observed(rows[chunk]))[source_index][
            :, None
        ]
        contributions = top_words.compute_draws(chunk)
        contributions = compress_contributions(
            contributions, top_words.centre[:, chunk], posterior.stacking_weights.margin_scale
        )
        return _summarise_draws((weight * (contributions - contributions.mean(axis=0))).swapaxes(0, 1), prob)

    return map_chunks(
        summarise_chunk, len(rows), posterior.log_proportion.size * TOP_WORD_COUNT
    ), top_words.word_indices
