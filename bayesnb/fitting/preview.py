"""The columns, groups and findings of a fit, computed without sampling."""

from dataclasses import dataclass

from bayesnb.data.rows import Rows
from bayesnb.diagnostics.findings import check_blocks, check_values
from bayesnb.families.base import Block
from bayesnb.fitting.settings import Settings
from bayesnb.fitting.training import TrainingData, TrainingInput, read_training_table
from bayesnb.fitting.weights import Weighting
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.sources.naive.statistics import build_blocks
from bayesnb.sources.registry import BASE_TYPE
from bayesnb.utils.arrays import Ints
from bayesnb.utils.exceptions import Finding


@dataclass(frozen=True)
class Preview:
    """The result of `BayesianNB.preview`: how a fit would interpret a table.

    Attributes
    ----------
    columns : tuple of str
        Names of the columns that the fit would use as features.
    groups : ndarray of shape (n_samples,) or None
        Zero-based group id of each row. Leave-one-out removes the rows of a group together.
        None if the rows are independent. A fit treats inferred groups as a hypothesis.
    findings : tuple of Finding
        The warnings and notes that do not depend on posterior draws.

    Examples
    --------
    >>> from bayesnb import BayesianNB
    >>> X, y = [[1.0], [1.4], [5.0], [5.3]], ["a", "a", "b", "b"]
    >>> preview = BayesianNB().preview(X, y)
    >>> preview.columns, preview.groups
    (('x0',), None)
    """

    columns: tuple[str, ...]
    groups: Ints | None
    findings: tuple[Finding, ...]

    @classmethod
    def from_input(cls, batch: TrainingInput, settings: Settings) -> Preview:
        """Infer the schema and the groups of `batch`."""
        training = read_training_table(batch, settings, keep_rows=True)
        summary, schema, statistics = training.summary, training.inferred_schema.schema, training.statistics
        encoded = encode_sample(schema, summary.sample)
        weighting = Weighting.from_sample(training, summary.sample, encoded.rows, settings.weight_type)
        blocks = build_prior_blocks(training, encoded.rows)
        findings = (
            *training.inferred_schema.findings,
            *weighting.findings,
            *check_values(schema, summary, statistics.outlier_counts, encoded),
            *check_blocks(blocks, summary, schema),
        )
        return cls((*schema.names, *schema.vocabulary), weighting.effective.rows.group_ids, findings)


def build_prior_blocks(training: TrainingData, rows: Rows) -> list[Block]:
    """Build the blocks of the naive source, which define its priors. `rows` are the encoded row sample."""
    schema = training.inferred_schema.schema
    ranges = training.summary.compute_ranges(schema.names)
    return list(build_blocks(schema, training.statistics.by_source[BASE_TYPE], rows, ranges, 1.0))
