"""The options and outputs of the `evaluate` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesnb import InputError
from bayesnb.cli.spec import EvaluateOptions
from bayesnb.cli.toml_records import get_field_names
from bayesnb.cli.writing import FIGURE_SUFFIXES, WRITERS, check_output, write_chunks
from bayesnb.reading import Dialect
from bayesnb.utils.exceptions import format_list

if TYPE_CHECKING:  # importing it loads the baselines, which the remaining commands don't need
    from bayesnb import Evaluation

REFIT_OPTIONS = {"folds", "learning_curve", "plot"}
INPUT_OPTIONS = {"command", "source", "table", "target", "group", "ignore_case"}


def check_held_out_flags(flags: Mapping[str, Any]) -> None:
    """Raise an InputError for any of `flags` that applies only when the model is refitted."""
    accepted = {*get_field_names(EvaluateOptions), *get_field_names(Dialect), *INPUT_OPTIONS} - REFIT_OPTIONS
    if unused := [name for name in flags if name not in accepted]:
        raise InputError(
            f"A saved model is scored without refitting, so the option {format_list(unused)} doesn't apply. "
            "Remove it, or omit the model to cross-validate."
        )


def check_outputs(options: EvaluateOptions, input_paths: list[Path]) -> None:
    for path in (options.by_class, options.by_group, options.net_benefit, options.calibration):
        check_output(path, input_paths, allowed_suffixes=WRITERS)
    check_output(options.plot, input_paths, allowed_suffixes=FIGURE_SUFFIXES)


def output_evaluation(evaluation: Evaluation, options: EvaluateOptions) -> None:
    """Print `evaluation`, and write the tables that `options` requests."""
    print(evaluation)
    if options.by_group and evaluation.groups is None:
        raise InputError("--by-group requires groups. Specify their column with --group.")
    if (options.net_benefit or options.calibration) and evaluation.positive is None:
        raise InputError(
            f"A curve requires a positive class. Set --positive to one of {format_list(evaluation.classes)}."
        )
    for path, compute_table in (
        (options.by_class, lambda: evaluation.by_class),
        (options.by_group, lambda: evaluation.by_group),
        (options.net_benefit, evaluation.compute_net_benefit),
        (options.calibration, evaluation.compute_calibration_curve),
    ):
        if path:
            write_chunks([compute_table().reset_index()], path)
