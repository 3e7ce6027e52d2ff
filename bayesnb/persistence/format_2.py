"""Migrate the records of format 2, which release 0.2.0 wrote, to the current format.

Records are migrated from the leaves up, so the fields that a migration receives already hold current objects.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesnb.persistence import records
from bayesnb.preprocessing.contamination import KIND_COUNT

type Fields = dict[str, Any]


def build_record(tag: str, fields: Mapping[str, Any]) -> Any:
    """Build the current object for a record of format 2."""
    migrate = MIGRATIONS.get(tag)
    return migrate(dict(fields)) if migrate else records.build_record(tag, fields)


def _migrate_statistics(fields: Fields) -> Any:
    outlier_counts = np.pad(fields["moments"].count[..., None], ((0, 0), (0, 0), (KIND_COUNT, 0)))  # only inliers
    naive_fields = {name: fields[name] for name in ("moments", "tallies", "censored")}
    naive = records.build_record("column_statistics", naive_fields | {"outlier_counts": outlier_counts})
    by_source = {"naive": naive, "covariance": fields["products"], "multinomial": fields["words"]}
    by_source = {name: statistics for name, statistics in by_source.items() if statistics is not None}
    return records.build_record("counts", {"wild": fields["wild"], "by_source": by_source})


def _migrate_covariance(fields: Fields) -> Any:
    fields.pop("largest_misfit", None)
    fields.pop("is_joint", None)
    fields["variates"] = _build_variates(fields.pop("noise"))
    is_per_class = fields["name"] == "class_covariance"
    return records.build_record("class_covariance_source" if is_per_class else "covariance_source", fields)


def _migrate_naive(fields: Fields) -> Any:
    noise = fields.pop("noise")
    return records.build_record(
        "naive_source", fields | {"class_count": len(noise), "variates": _build_variates(noise)}
    )


def _migrate_words(fields: Fields) -> Any:
    del fields["word_noise"], fields["length_noise"]
    return records.build_record("words", fields)


def _migrate_words_source(fields: Fields) -> Any:
    return records.build_record("words_source", fields | {"variates": _build_variates(fields["likeness"])})


def _build_variates(draws: Any) -> Any:
    """Format 2 stored normal variates that all rows shared. Only their number, on the last axis, is needed."""
    return records.build_record("variates", {"seed": 0, "draw_count": draws.shape[-1]})


def _migrate_novelty(fields: Fields) -> Any:
    text = fields.pop("text")
    return records.build_record("novelty", fields | {"source_models": {"words": text} if text else {}})


def _migrate_block_posterior(fields: Fields) -> Any:
    """Add the pooling hyperparameters of the Dirichlet concentrations, which were constants."""
    draws = dict(fields["draws"])
    for name in draws.keys() & {"likeness", "ordinal_likeness"}:
        first_column = draws[name][0]
        draws[f"{name}_level"] = np.full_like(first_column, 1.8)
        draws[f"{name}_variety"] = np.full_like(first_column, 1.5)
    return records.build_record("sampled_block", fields | {"draws": draws})


MIGRATIONS: dict[str, Callable[[Fields], Any]] = {
    "counts": _migrate_statistics,
    "covariance_source": _migrate_covariance,
    "naive_source": _migrate_naive,
    "sampled_block": _migrate_block_posterior,
    "novelty": _migrate_novelty,
    "words": _migrate_words,
    "words_source": _migrate_words_source,
}
