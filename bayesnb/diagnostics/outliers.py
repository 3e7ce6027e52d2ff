"""Findings about the training outliers. They are saved with the model, so they quote only values that repeat."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from bayesnb.data.summary import DatasetSummary
from bayesnb.preprocessing.contamination import SENTINEL_OFFSET, Contamination, count_outliers
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, divide_or_zero
from bayesnb.utils.exceptions import Finding, format_list, format_value, join_phrases

EXTREME_OUTLIER_DISTANCE = 3.0  # in multiples of the inliers' range; an outlier beyond this is probably an error
MAX_INDEPENDENCE = 0.1  # below this probability of falling on all classes alike, outliers are reported as evidence
MESSAGES = {
    "gap_code": "Probable sentinel values were excluded from the means and covariances: {}. They are not "
    "concentrated in a class, so they give little or no evidence.",
    "class_outliers": "Outliers are concentrated in a class: {}. Such values are evidence for that class, but are "
    "excluded from the means and covariances. If they are codes for missing data, replace them by NaN.",
    "wild_value": "Extreme outliers were excluded from the means and covariances: {}. Check them for typos and "
    "inconsistent units. `explain` flags them in its `wild` column.",
    "outlying_value": "Tail values outside the outlier bounds of every class were excluded from the means and "
    "covariances: {}.",
}


def check_outliers(
    schema: Schema, summary: DatasetSummary, outlier_counts: Floats, sample: EncodedTable
) -> Iterator[Finding]:
    """Yield a finding for each kind of outlier. `outlier_counts` is (column,), over all rows."""
    if not outlier_counts.any():
        return
    model = Contamination.from_counts(schema, count_outliers(schema, sample.rows, len(summary.classes)), sample.rows)
    phrases: dict[str, dict[str, str]] = defaultdict(dict)  # by kind of finding, then by column
    for index in np.flatnonzero(outlier_counts):
        name, values, is_outlier = schema.names[index], sample.table.values[:, index], sample.is_outlier[:, index]
        sentinels, count = schema.sentinels.get(name, ()), outlier_counts[index]
        is_informative = model.independence[index] < MAX_INDEPENDENCE
        has_informative_sentinel = sentinels and is_informative[SENTINEL_OFFSET:].any()
        if is_informative.any():
            rates = divide_or_zero(model.counts[:, index, :-1] @ is_informative, model.proportions[:, index])
            prefix = f"{format_list(sentinels)} in " if has_informative_sentinel else ""
            label = format_value(summary.classes[rates.argmax()])
            phrases["class_outliers"][name] = f"{prefix}{format_value(name)} ({count:,.0f} values, class {label})"
        if sentinels and not has_informative_sentinel:
            phrases["gap_code"][name] = f"{format_list(sentinels)} in {format_value(name)} ({count:,.0f} values)"
        elif not is_informative.any():
            inliers, summary_index = values[~is_outlier], summary.column_indices[name]
            low, high = np.fmin.reduce(inliers, initial=np.inf), np.fmax.reduce(inliers, initial=-np.inf)
            distance = max(low - summary.minima[summary_index], summary.maxima[summary_index] - high)
            kind = "wild_value" if distance > EXTREME_OUTLIER_DISTANCE * (high - low) else "outlying_value"
            phrases[kind][name] = f"{count:,.0f} in {format_value(name)}"
    for kind, message in MESSAGES.items():
        if by_column := phrases.get(kind):
            # A sentinel value that predicts the class may be a leak of the label, so the user must see it.
            is_warning = kind in ("gap_code", "wild_value") or (
                kind == "class_outliers" and not schema.sentinels.keys().isdisjoint(by_column)
            )
            text = message.format(join_phrases(list(by_column.values())))
            yield Finding(kind, "warning" if is_warning else "note", text, tuple(by_column))
