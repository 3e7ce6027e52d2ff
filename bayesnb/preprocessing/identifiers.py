"""Detection of columns that identify rows or subjects. A column is one only if both its name and its values say so."""

import re
from collections.abc import Collection

import numpy as np

from bayesnb.data.sample import RowSample
from bayesnb.utils.arrays import Floats
from bayesnb.weighting.shared_values import MIN_SUBJECTS, is_nested_in_classes

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(u?id|rownames?|rowid)\.?$|^row$|^id[\W_]|^unnamed|^\s*$)|[a-z](Id|ID)$|(学号|编号|序号|工号)$"
)
# These also end the names of measurements, such as `serum_NO` and `risk_index`.
AMBIGUOUS_ID_NAME = re.compile(r"(?i:(^|[\W_])(idx|index|key|no|nr|serial)\.?$)|[a-z]No$|(编码|号码)$")
SUBJECT_NAME = re.compile(
    r"(?i)^(u?id|(subject|subj|patient|participant|person|individual|respondent|student|user|animal|mouse|rat)"
    r"[\W_]?(id|no|nr|number|code)?\.?)$|(学号|工号)$"
)
MIN_IDENTIFIER_ROWS = 10  # with fewer rows, unique values are not evidence of an identifier
MIN_UNIQUE_FRACTION = 0.95  # of the values, from which a column identifies rows and not subjects
MIN_NESTED_SUBJECTS = 5  # if each subject has a single class
MAX_MEAN_GROUP_SIZE = 3  # levels with fewer rows can't be learned as categories
SIGNIFICANCE_LEVEL = 1e-4  # integers without ties are serial numbers if P(no ties) is below this


def has_identifier_name(column_name: str) -> bool:
    """Return whether `column_name` suggests an identifier."""
    return any(pattern.search(column_name) for pattern in (ID_NAME, AMBIGUOUS_ID_NAME, SUBJECT_NAME))


def are_serial_numbers(integers: Floats, range_size: float, row_count: int) -> bool:
    """Return whether `integers`, from a column of `row_count` values that span `range_size`, enumerate the rows."""
    if len(integers) < MIN_IDENTIFIER_ROWS or len(np.unique(integers)) < len(integers):
        return False
    # A subset of serial numbers, as in a fold, still has no ties where uniform draws from its range would have some.
    log_p_no_ties = np.log1p(-np.arange(len(integers)) / range_size).sum()
    return bool(range_size == row_count or log_p_no_ties < np.log(SIGNIFICANCE_LEVEL))


def are_unique_keys(column_name: str, integers: Floats) -> bool:
    """Return whether `integers` are nearly all distinct, in a column whose name means nothing but an identifier."""
    is_unique = len(np.unique(integers)) >= max(MIN_UNIQUE_FRACTION * len(integers), MIN_IDENTIFIER_ROWS)
    return is_unique and bool(ID_NAME.search(column_name) or SUBJECT_NAME.search(column_name))


def find_group_column(sample: RowSample, declared_columns: Collection[str]) -> str | None:
    """Return the column outside `declared_columns` that identifies subjects, if any; of several, the coarsest."""
    table, candidates = sample.table, []
    for name, column in zip(table.names, table.values.T, strict=True):
        if name in declared_columns or not has_identifier_name(name):
            continue
        is_observed = ~np.isnan(column)
        ids, labels = column[is_observed], sample.labels[is_observed]
        subject_count = len(np.unique(ids))
        if is_observed.mean() < 0.5 or (ids % 1).any() or subject_count >= MIN_UNIQUE_FRACTION * len(ids):
            continue
        has_small_groups = len(ids) < MAX_MEAN_GROUP_SIZE * subject_count
        names_subjects = SUBJECT_NAME.search(name) or (ID_NAME.search(name) and has_small_groups)
        may_be_measurement = name not in table.levels and not (ID_NAME.search(name) or SUBJECT_NAME.search(name))
        min_count = MIN_SUBJECTS if may_be_measurement else MIN_NESTED_SUBJECTS
        is_nested = is_nested_in_classes(ids, labels, may_be_measurement, min_count)
        if is_nested or (names_subjects and subject_count >= MIN_SUBJECTS):
            candidates.append((may_be_measurement, subject_count, name))
    return min(candidates)[-1] if candidates else None
