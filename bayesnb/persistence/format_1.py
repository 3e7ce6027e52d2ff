"""Read format 1, which release 0.1.0 wrote, by turning its records into format 2's.

Its model is a special case of today's: one knot of weights, no outlier bounds, point masses, Pólya trees or margin
compression, and covariances of known strength. This file uses only the two formats' names, so renaming a class never
touches it.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from bayesnb.data.hashing import find_unique_rows
from bayesnb.persistence.format_2 import build_record
from bayesnb.persistence.values import Arrays, Decoder, Json
from bayesnb.utils.exceptions import format_list

type Old = SimpleNamespace  # a record of format 1: its `tag`, and its fields

# Records that have the same fields in format 2.
UNCHANGED_TAGS = {
    "Belief": "belief",
    "SavedDistribution": "distribution",
    "ClassPrior": "class_prior",
    "Calibration": "calibration",
    "Moments": "moments",
    "Tally": "tally",
    "Gaussian": "gaussian",
    "Lognormal": "lognormal",
    "Power": "power",
    "StudentT": "student_t",
    "Count": "count",
    "Categorical": "categorical",
}
# Records that only have additional fields in format 2, with those fields' values.
ADDED_FIELDS: dict[str, tuple[str, dict[str, Any]]] = {
    "Column": ("column", {"points": (), "cuts": ()}),
    "Scatter": ("scatter", {"strength_chances": None}),
    "Sample": ("sample", {"group_hashes": None, "words": None}),
    "Cells": ("cells", {"sides": None, "orders": {}}),
}
BLOCKS = {
    "GaussianBlock": "gaussian_block",
    "StudentTBlock": "student_t_block",
    "CountBlock": "count_block",
    "CategoricalBlock": "categorical_block",
}
# The draws behind a predictive density, if all a block's class parameters integrate out and if not.
PREDICTIVE_DRAWS, IMPORTANCE_DRAWS = 64, 1024
OUTLIER_MESSAGE = "An outlier inflates the variance of {}, and weakens every prediction. Correct it, or fit again."


def decode_model(document: Json, arrays: Arrays) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the fit, the estimator's parameters, and the user's notes."""
    fit, parameters, notes = Decoder(arrays, lambda tag, fields: SimpleNamespace(tag=tag, **fields)).decode_value(
        document
    )
    parameters = _migrate_value(parameters) | {
        "families": _migrate_families(parameters["families"], fit.schema),
        "gaps": "ignore",
    }
    return _migrate_fit(fit), parameters, _migrate_value(notes)


def _build_record(tag: str, /, **fields: Any) -> Any:
    return build_record(tag, fields)


def _migrate_fields(old: Old, *names: str) -> dict[str, Any]:
    """Migrate the fields `names`, which have the same names in format 2."""
    return {name: _migrate_value(getattr(old, name)) for name in names}


def _migrate_fields_except(old: Old, *names: str) -> dict[str, Any]:
    return _migrate_fields(old, *vars(old).keys() - {"tag", *names})


def _migrate_value(value: Any) -> Any:
    """Migrate a value whose records don't depend on the rest of the fit."""
    match value:
        case SimpleNamespace(tag=tag):
            new_tag, added_fields = ADDED_FIELDS[tag] if tag in ADDED_FIELDS else (UNCHANGED_TAGS[tag], {})
            return build_record(new_tag, _migrate_fields_except(value) | added_fields)
        case list() | tuple():
            return type(value)(map(_migrate_value, value))
        case dict():
            return {key: _migrate_value(item) for key, item in value.items()}
    return value


def _migrate_families(families: Any, schema: Old) -> Any:
    """Make Gaussian the explicit family of numeric columns that a dict omits, since the default is now "auto"."""
    if not isinstance(families, dict):
        return families
    if "*" not in schema.given:
        return families | {"*": families.get("*", "gaussian")}
    # A column is named "*", so the wildcard is unavailable.
    unnamed = (column for column in schema.columns if column.family.tag == "Gaussian" and not column.picked)
    return {column.name: "gaussian" for column in unnamed} | families


def _migrate_fit(old: Old) -> Any:
    columns, draws = _migrate_value(old.schema.columns), old.posterior.log_proportion.shape[1]
    unbounded = np.full((len(old.classes), len(columns)), np.inf)
    schema = _build_record(
        "schema",
        **_migrate_fields(old.schema, "given", "named"),
        columns=columns,
        states=(),
        fences=_build_record("fences", low=-unbounded, high=unbounded),
        detection_limits=np.full(len(columns), np.nan),
        vocabulary=(),
    )
    return _build_record(
        "fit",
        **_migrate_fields_except(old, "schema", "posterior", "reference", "diagnostics", "kept"),
        class_worth=old.class_weight,
        posterior=_migrate_posterior(old.posterior, schema, columns),
        novelty=_build_record(
            "novelty", **_migrate_fields_except(old.reference), text=None, unseen_chance=np.ones(len(columns))
        ),
        subject_column=None,
        likeness=None,
        evidence_likeness=np.ones(draws),
        diagnostics=_migrate_diagnostics(old.diagnostics),
        training_rows=old.kept
        and _build_record(
            "training_rows", training=_migrate_training(old, schema), left_out=_migrate_loo_evidence(old)
        ),
    )


def _migrate_diagnostics(old: Old) -> Any:
    findings = tuple(map(_migrate_finding, old.findings))
    return _build_record("diagnostics", **_migrate_fields_except(old, "findings"), weight_ess=np.inf, findings=findings)


def _migrate_finding(old: Old) -> Any:
    """Migrate a finding. The outlier finding quoted a training value, which a new file must not hold."""
    message = OUTLIER_MESSAGE.format(format_list(old.columns)) if old.kind == "wild_value" else old.message
    return _build_record("finding", **_migrate_fields_except(old, "message"), message=message)


# The posterior


def _migrate_posterior(old: Old, schema: Any, columns: tuple[Any, ...]) -> Any:
    blocks = {entry.block.tag: _migrate_block(entry.block, columns) for entry in old.naive}
    sampled = tuple(
        _build_record(
            "sampled_block",
            block=blocks[entry.block.tag],
            draws=entry.draws,
            predictive_draws=_count_predictive_draws(entry.block),
        )
        for entry in old.naive
    )
    no_noise = np.zeros(old.log_proportion.shape, np.float32)
    naive = _build_record("naive_source", blocks=sampled, shapes=(None,) * len(sampled), noise=no_noise)
    covariances = [_migrate_covariance(entry, blocks) for entry in old.covariances]
    weights = None
    if old.weights:  # one knot, at a complete row, also applies to rows with missing values
        knots = np.array([len(columns)], dtype=float)
        draws = np.array([[old.weights[name] for name in _list_active_sources(old)]])
        prior = _build_weight_prior(_list_active_sources(old), len(columns))
        weights = _build_record(
            "weights", cells=knots, draws=draws, effective_size=np.inf, softness=np.inf, prior=prior
        )
    unchanged = _migrate_fields(old, "chains", "log_proportion")
    return _build_record(
        "posterior", **unchanged, schema=schema, sources=(naive, *covariances), weights=weights, tolerance=0.0
    )


def _build_weight_prior(source_names: list[str], columns: int) -> Any:
    """Return the prior mean and sd of each ln w, as format 1 implied them."""
    offsets = np.array(
        [0.0 if name == "shared_covariance" or len(source_names) == 1 else -2.0 for name in source_names]
    )
    return np.array(
        [offsets - np.log(max(columns, 1)) / 4, np.full(len(source_names), 0.8 if len(source_names) == 1 else 1.2)]
    )


def _list_active_sources(posterior: Old) -> list[str]:
    """List the sources that have a weight, in format 2's order."""
    return ["naive", *(entry.weight_group for entry in posterior.covariances)]


def _migrate_block(old: Old, columns: tuple[Any, ...]) -> Any:
    fields = _migrate_fields_except(old, "columns", "index", "width", "fixed")
    if old.tag in ("GaussianBlock", "StudentTBlock"):
        fields["censored"] = np.zeros((2, len(old.index)))
    block_columns = tuple(columns[index] for index in old.index)
    return _build_record(
        BLOCKS[old.tag], **fields, columns=block_columns, parts=old.index, stretch=old.width, believed=old.fixed
    )


def _count_predictive_draws(block: Old) -> int:
    beliefs = (belief for column in block.columns for belief in column.beliefs.values())
    has_distribution = any(
        isinstance(argument, SimpleNamespace) for entry in beliefs for argument in vars(entry).values()
    )
    return IMPORTANCE_DRAWS if has_distribution else PREDICTIVE_DRAWS


def _migrate_covariance(old: Old, blocks: dict[str, Any]) -> Any:
    log_strength = np.log([[scatter.strength] for scatter in old.scatters])
    return _build_record(
        "covariance_source",
        **_migrate_fields_except(old, "weight_group", "blocks"),
        name=old.weight_group,
        blocks=tuple(blocks[block.tag] for block in old.blocks),
        log_strength=log_strength.repeat(old.noise.shape[1], axis=1),
        ranks=None,
        row_worth=1.0,
    )


# The training rows


def _migrate_training(fit: Old, schema: Any) -> Any:
    """Format 1's digest was both the dataset summary and the sufficient statistics."""
    digest = fit.kept.training.digest
    text_tallies = {name: _migrate_value(digest.tallies[name]) for name in digest.sample.cells.levels}
    return _build_record(
        "training",
        survey=_build_record("survey", **_migrate_fields_except(digest, "moments", "tallies"), tallies=text_tallies),
        settled=_build_record("settled", schema=schema, findings=(), subject_column=None),
        counts=_migrate_statistics(digest, fit),
        batches=fit.kept.training.batches,
    )


def _migrate_statistics(digest: Old, fit: Old) -> Any:
    columns, column_indices = fit.schema.columns, {name: index for index, name in enumerate(digest.sample.cells.names)}
    indices = [column_indices[column.name] for column in columns]
    moments = {name: values[:, indices] for name, values in _migrate_fields_except(digest.moments).items()}
    tallies = {
        column.name: _migrate_value(digest.tallies[column.name]) for column in columns if column.family.tag == "Count"
    }
    # The digest has no level counts for a column of 0 and 1, but the block has one for every column of levels.
    for block in (entry.block for entry in fit.posterior.naive if entry.block.tag == "CategoricalBlock"):
        bounds = np.cumsum([len(column.levels) for column in block.columns])
        for column, count in zip(block.columns, np.split(block.tally, bounds[:-1], axis=1), strict=True):
            tallies[column.name] = _build_record("tally", levels=np.array(column.levels, dtype=object), count=count)
    return _build_record(
        "counts",
        moments=build_record("moments", moments),
        tallies=tallies,
        censored=np.zeros((0, 5)),
        wild=np.zeros(len(columns)),
        products=None,
        words=None,
    )


def _migrate_loo_evidence(fit: Old) -> Any:
    old, rows = fit.kept.held_out, fit.kept.held_out.rows
    no_evidence = np.zeros((len(fit.classes), len(rows.labels)))
    evidence = np.array([old.evidence.get(name, no_evidence) for name in _list_active_sources(fit.posterior)])
    # Format 1 left out together the rows with equal labels and values.
    groups = None if rows.twins is None else find_unique_rows(np.column_stack([rows.labels, rows.values]), sort=True)[1]
    return _build_record(
        "left_out",
        rows=_build_record("rows", **_migrate_fields_except(rows, "twins"), sides=None, words=None, groups=groups),
        representative=old.representative,
        shares=fit.reference.shares,
        evidence=evidence - evidence.max(axis=1, keepdims=True),
        cells=(~np.isnan(rows.values)).sum(axis=1),
    )
