"""Command configuration from a TOML spec and from flags, which take precedence. Field names are the spec's keys."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayesnb import InputError
from bayesnb.cli.parameters import merge_families, read_parameters
from bayesnb.cli.toml_records import (
    TomlTable,
    check_dotted_keys,
    check_known_keys,
    get_field_names,
    parse_record,
    parse_records,
    parse_toml,
    validate_table,
)
from bayesnb.reading import Dialect
from bayesnb.utils.exceptions import format_list, format_value

OVERRIDABLE_KEYS = ("target", "output", "include_rows", "weight", "group", "text", "ignore_case")
PER_ROW_KEYS = (
    "coverage",
    "costs",
    "abstain_cost",
    "cumulative",
    "uncertainty",
    "novelty",
    "explain",
    "sensitivity",
    "next_measurement",
)


@dataclass(frozen=True)
class PredictOptions:
    """A [[predict]] section: the rows to classify and the outputs to compute."""

    title: str = ""
    rows: list[Any] = field(default_factory=list)
    table: Path | None = None
    output: Path | None = None
    class_prior: Any = None
    class_prior_strength: float | None = None
    interval: float = 0.9
    coverage: float | None = None
    per_class: bool = True
    costs: Any = None
    abstain_cost: float | None = None
    cumulative: bool = False
    uncertainty: bool = False
    novelty: bool = False
    explain: bool = False
    sensitivity: bool = False
    next_measurement: bool = False
    group: str | None = None  # output a prediction per group instead of per row
    shares: bool = False  # output the estimated prevalence of each class
    unknown: bool = False

    def __post_init__(self) -> None:
        if bool(self.rows) == bool(self.table) or not all(isinstance(row, dict) for row in self.rows):
            raise InputError('[[predict]] requires either rows = [{ column = value, ... }] or table = "FILE".')
        for mapping in (*self.rows, self.class_prior):
            check_dotted_keys(mapping, "[[predict]]")
        if self.unknown and not self.shares:
            raise InputError("unknown applies only to class prevalence estimates. Add --shares.")
        if not self.per_class and self.coverage is None:
            raise InputError("per_class applies only to prediction sets. Add --coverage, as in --coverage 0.9.")
        requested = [name for name in ("group", "shares", *PER_ROW_KEYS) if _is_specified(getattr(self, name))]
        if self.is_aggregate and len(requested) > 1:
            raise InputError(f"The options {format_list(requested[:2])} are mutually exclusive. Request one at a time.")

    @property
    def is_aggregate(self) -> bool:
        """Whether the output has a row per group or per class, instead of per input row."""
        return self.group is not None or self.shares


@dataclass(frozen=True)
class RatioOptions:
    """A [[ratios]] section: the column and values for which to compute likelihood ratios."""

    column: str = ""
    values: list[Any] = field(default_factory=list)
    interval: float = 0.9
    output: Path | None = None


@dataclass(frozen=True)
class EvaluateOptions:
    """The [evaluate] section: how to score a model on labelled data."""

    folds: int = 5
    coverage: float = 0.9
    per_class: bool = True
    positive: Any = None
    threshold: float | None = None
    prevalence: float | None = None
    prob: float = 0.9
    by_class: Path | None = None
    by_group: Path | None = None
    net_benefit: Path | None = None
    calibration: Path | None = None  # output path of the calibration curve's table
    learning_curve: bool = False
    plot: Path | None = None  # output path of the learning curve figure


@dataclass(frozen=True)
class Spec:
    """The complete configuration of the `fit` and `evaluate` commands."""

    table: Path
    target: str
    title: str = ""
    credit: str = ""
    output: Path | None = None
    include_rows: bool = False
    weight: str | None = None
    group: str | None = None
    text: str | None = None
    counts: list[str] = field(default_factory=list)
    order: dict[str, list[str]] = field(default_factory=dict)
    drop: list[str] = field(default_factory=list)
    ignore_case: bool = False
    read: Dialect = field(default_factory=Dialect)
    model: dict[str, Any] = field(default_factory=dict)
    predict: list[PredictOptions] = field(default_factory=list)
    ratios: list[RatioOptions] = field(default_factory=list)
    evaluate: EvaluateOptions = field(default_factory=EvaluateOptions)

    @property
    def ordinal_columns(self) -> list[str]:
        """The features in `order`, which may also list the target."""
        return [name for name in self.order if name != self.target]

    @property
    def non_feature_columns(self) -> list[str]:
        """The target, weight, group and dropped columns."""
        return [*filter(None, [self.target, self.weight, self.group]), *self.drop]


def read_spec(source: Path, flags: Mapping[str, Any]) -> Spec:
    """Build a `Spec` from `flags` and `source`, a TOML spec or a data file. A spec's paths are relative to the spec."""
    base_directory = source.parent
    settings: TomlTable = {"table": source.name}
    if source.suffix.lower() == ".toml":
        settings = {"output": source.with_suffix(".nc").name} | parse_toml(
            source.read_text("utf-8-sig", "replace"), str(source)
        )
    check_known_keys(settings, get_field_names(Spec), "The spec")
    settings |= {key: flags[key] for key in OVERRIDABLE_KEYS if key in flags}
    settings |= {
        "read": read_dialect(flags, validate_table(settings.get("read", {}), "[read]")),
        "model": read_parameters(validate_table(settings.get("model", {}), "[model]"), flags),
        "order": _read_level_orders(validate_table(settings.get("order", {}), "[order]"), flags.get("order", [])),
        "predict": parse_records(PredictOptions, settings.get("predict", []), "[[predict]]", base_directory),
        "ratios": parse_records(RatioOptions, settings.get("ratios", []), "[[ratios]]", base_directory),
        "evaluate": parse_record(
            EvaluateOptions,
            validate_table(settings.get("evaluate", {}), "[evaluate]") | select_flags(EvaluateOptions, flags),
            "[evaluate]",
            base_directory,
        ),
    }
    for key, remedy in (("table", 'table = "FILE" in the spec'), ("target", "the class label column with --target")):
        if key not in settings:
            raise InputError(f"{key} is required. Specify {remedy}.")
    spec = parse_record(Spec, settings, "The spec", base_directory)
    drop, counts = (
        list(dict.fromkeys(map(str, [*getattr(spec, key), *flags.get(key, [])]))) for key in ("drop", "counts")
    )
    families = dict.fromkeys(spec.ordinal_columns, "ordinal") | dict.fromkeys(counts, "multinomial")
    return _validate_column_roles(replace(spec, drop=drop, counts=counts, model=merge_families(spec.model, families)))


def select_flags(record_type: type, flags: Mapping[str, Any]) -> TomlTable:
    """Return the items of `flags` that are fields of the dataclass `record_type`."""
    return {key: flags[key] for key in get_field_names(record_type) if key in flags}


def read_dialect(flags: Mapping[str, Any], section: TomlTable | None = None) -> Dialect:
    """Build a `Dialect` from `flags` and the spec's [read] `section`."""
    settings = (section or {}) | select_flags(Dialect, flags)
    if isinstance(settings.get("missing"), list):
        settings["missing"] = tuple(map(str, settings["missing"]))
    return parse_record(Dialect, settings, "[read]", Path())


def read_predict_options(flags: Mapping[str, Any]) -> PredictOptions:
    """Build `PredictOptions` from the flags of the `predict` command."""
    settings = select_flags(PredictOptions, flags)
    if "class_prior" in settings:
        settings["class_prior"] = dict(settings["class_prior"])
    for true_label, chosen_label, cost in flags.get("cost", []):
        try:
            settings.setdefault("costs", {}).setdefault(true_label, {})[chosen_label] = float(cost)
        except ValueError:
            raise InputError(f"--cost TRUE CHOSEN COST requires a numeric COST; got {format_value(cost)}.") from None
    return PredictOptions(**settings)


def _is_specified(value: Any) -> bool:
    return value is not None and value is not False


def _read_level_orders(section: TomlTable, order_flags: list[list[str]]) -> dict[str, list[str]]:
    check_dotted_keys(section, "[order]")
    orders = {}
    for name, levels in (section | {name: levels for name, *levels in order_flags}).items():
        orders[name] = [str(level).strip() for level in levels] if isinstance(levels, list) else []
        if not 2 <= len(set(orders[name])) == len(orders[name]):
            raise InputError(
                f"The order of {format_value(name)} must list at least two levels, ascending and without duplicates: "
                '--order COLUMN mild severe, or ["mild", "severe"] in a spec.'
            )
    return orders


def _validate_column_roles(spec: Spec) -> Spec:
    role_counts = Counter([*spec.non_feature_columns, *filter(None, [spec.text]), *spec.counts, *spec.ordinal_columns])
    for name, count in role_counts.items():
        if count > 1:
            raise InputError(
                f"Column {format_value(name)} can appear in only one of "
                "target, weight, group, text, counts, order and drop."
            )
    if spec.text and spec.counts:
        raise InputError("text and counts are mutually exclusive, because a model has at most one multinomial.")
    return spec
