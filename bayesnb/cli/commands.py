"""Subcommand handlers. `main` dispatches the subcommand NAME to the function `run_NAME`."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import bayesnb
from bayesnb import BayesianNB, BayesNBWarning, InputError
from bayesnb.cli import evaluations, predictions, tables
from bayesnb.cli.dialects import annotate_encoding_errors, restore_dialect
from bayesnb.cli.formatting import format_predictions, format_table
from bayesnb.cli.spec import (
    EvaluateOptions,
    PredictOptions,
    RatioOptions,
    read_dialect,
    read_predict_options,
    read_spec,
    select_flags,
)
from bayesnb.cli.training import TrainingSetup, fit_from_spec
from bayesnb.cli.warning_aggregation import aggregate_warnings
from bayesnb.cli.writing import FIGURE_SUFFIXES, WRITERS, check_output, write_chunks, write_figure
from bayesnb.reading import Dialect, TableChunk
from bayesnb.utils.exceptions import emit_warning, format_value

MAX_PRINTED_ROWS = 20


def run_fit(args: Namespace) -> None:
    """Fit and save a model, then run the spec's [[predict]] and [[ratios]] sections."""
    spec = read_spec(args.source, vars(args))
    input_paths = [spec.table, args.source, *(options.table for options in spec.predict if options.table)]
    check_output(spec.output, input_paths, overwritable_suffixes=(".nc",))
    for output_path in [section.output for section in spec.predict] + [section.output for section in spec.ratios]:
        check_output(output_path, input_paths, allowed_suffixes=WRITERS)
    model = fit_from_spec(spec)
    if spec.output:
        model.save(spec.output, spec.include_rows)
    # Warnings were already printed to stderr.
    description = (line for line in str(model).splitlines() if not line.startswith("warning: "))
    print(*filter(None, [spec.title, spec.credit]), *description, sep="\n")
    print(f"Saved {spec.output}." if spec.output else "Not saved: specify an output file with -o.")
    for options in spec.predict:
        print(f"\n{options.title}".rstrip())
        _output_predictions(model, options, spec.read)
    for ratio_options in spec.ratios:
        print(f"\nLikelihood ratios of {ratio_options.column}:")
        _output_table(predictions.build_ratio_table(model, ratio_options), ratio_options.output)


def run_predict(args: Namespace) -> None:
    """Classify the rows of a file with a saved model."""
    options = read_predict_options(vars(args))
    check_output(options.output, [args.model, args.table], allowed_suffixes=WRITERS)
    _output_predictions(bayesnb.load(args.model), options, read_dialect(vars(args)))


def run_ratios(args: Namespace) -> None:
    """Print the likelihood ratios of a column."""
    options = RatioOptions(**select_flags(RatioOptions, vars(args)))
    check_output(options.output, [args.model], allowed_suffixes=WRITERS)
    _output_table(predictions.build_ratio_table(bayesnb.load(args.model), options), options.output)


def run_evaluate(args: Namespace) -> None:
    """Score a saved model on a table, or else cross-validate a model and optionally compute its learning curve."""
    if "table" in args:
        _evaluate_saved_model(args)
        return
    if args.source.suffix.lower() == ".nc":
        raise InputError(f"A saved model requires labelled data: bayesnb evaluate {args.source} TABLE.")
    spec = read_spec(args.source, vars(args))
    options = spec.evaluate
    if spec.weight:
        raise InputError(
            f"evaluate does not support weight={format_value(spec.weight)}, because a weighted row can't be "
            "split across folds. Repeat each row instead."
        )
    evaluations.check_outputs(options, [spec.table, args.source])
    with annotate_encoding_errors(spec.table, spec.read):
        setup = TrainingSetup.from_spec(spec)
    arguments = setup.model, setup.X, setup.y, options.folds
    kwargs = _build_diagnostic_kwargs(options, setup.y.dropna().unique())
    evaluation = bayesnb.evaluate(
        *arguments, options.coverage, groups=setup.groups, per_class=options.per_class, **kwargs
    )
    evaluations.output_evaluation(evaluation, options)
    if options.learning_curve or options.plot:
        curve = bayesnb.learning_curve(*arguments, groups=setup.groups, prob=options.prob)
        print(f"\nLog loss by training set size (measured, then forecast):\n{format_table(curve.reset_index())}")
        if options.plot:
            from bayesnb.plots import learning_curve

            write_figure(partial(learning_curve, curve), options.plot)


def _evaluate_saved_model(args: Namespace) -> None:
    evaluations.check_held_out_flags(vars(args))
    options = EvaluateOptions(**select_flags(EvaluateOptions, vars(args)))
    evaluations.check_outputs(options, [args.source, args.table])
    model = bayesnb.load(args.source)
    kwargs = _build_diagnostic_kwargs(options, model.classes_)
    with _read_labelled_rows(model, args) as (X, y, groups):
        evaluation = bayesnb.evaluate_held_out(
            model, X, y, options.coverage, groups=groups, per_class=options.per_class, **kwargs
        )
        with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # the evaluation has already warned
            is_training_data = model.was_fitted_on(X, y)
    if is_training_data:
        emit_warning(
            f"{args.table} looks like the model's training data, so the metrics are optimistic. "
            "To cross-validate, omit the model."
        )
    evaluations.output_evaluation(evaluation, options)


def run_report(args: Namespace) -> None:
    """Write an HTML report of a saved model on labelled data."""
    from bayesnb.report import write_report

    check_output(args.output, [args.model, args.table], overwritable_suffixes=(".html", ".htm"))
    model = bayesnb.load(args.model)
    kwargs = _build_diagnostic_kwargs(EvaluateOptions(**select_flags(EvaluateOptions, vars(args))), model.classes_)
    with _read_labelled_rows(model, args) as (X, y, groups):
        write_report(model, X, y, args.output, groups=groups, **kwargs)
    print(f"Wrote {args.output}.")


def run_recalibrate(args: Namespace) -> None:
    """Update a saved model from labelled rows, and save the result."""
    check_output(args.output, [args.model, args.table], overwritable_suffixes=(".nc",))
    model = bayesnb.load(args.model)
    with _read_labelled_rows(model, args, has_groups=False) as (X, y, _):
        model = bayesnb.recalibrate(model, X, y)
    model.save(args.output)
    print(f"{str(model).splitlines()[-1]}\nSaved {args.output}.")  # the description ends with the recalibration


def run_scorecard(args: Namespace) -> None:
    """Print a scorecard, and optionally write its table and nomogram."""
    from bayesnb.inspection import build_scorecard

    output, plot, positive = (getattr(args, name, None) for name in ("output", "plot", "positive"))
    check_output(output, [args.model, args.table], allowed_suffixes=WRITERS)
    check_output(plot, [args.model, args.table], allowed_suffixes=FIGURE_SUFFIXES)
    model = bayesnb.load(args.model)
    dialect = restore_dialect(model, args.table, read_dialect(vars(args)))
    with annotate_encoding_errors(args.table, dialect):
        table = pd.concat(chunk.table for chunk in tables.read_model_chunks(model, args.table, dialect))
        scorecard = build_scorecard(
            model,
            tables.build_features(model, table),
            getattr(args, "columns", None),
            positive=positive and tables.resolve_class_label(positive, model.classes_),
        )
    print(scorecard)
    if output:
        write_chunks([scorecard.to_frame()], output)
    if plot:
        from bayesnb.plots import nomogram

        write_figure(partial(nomogram, scorecard), plot, 3 + 0.6 * scorecard.points["column"].nunique())


def run_importance(args: Namespace) -> None:
    """Print the importance of each column given the others."""
    from bayesnb.inspection import compute_feature_importance

    check_output(output := getattr(args, "output", None), [args.model], allowed_suffixes=WRITERS)
    model = bayesnb.load(args.model)
    table = compute_feature_importance(model, getattr(args, "prob", EvaluateOptions.prob))
    words = text_column.words if (text_column := tables.get_text_column(model)) else {}
    _output_ranking(table.rename(words).reset_index(), output)


def run_label_errors(args: Namespace) -> None:
    """Print the rows whose labels are least probable."""
    from bayesnb.inspection import find_label_errors

    input_paths = [args.model, *([args.table] if "table" in args else [])]
    check_output(output := getattr(args, "output", None), input_paths, allowed_suffixes=WRITERS)
    model = bayesnb.load(args.model)
    if "table" in args:
        with _read_labelled_rows(model, args, has_groups=False) as (X, y, _):
            table = find_label_errors(model, X, y)
    else:
        table = find_label_errors(model)
    _output_ranking(table.reset_index(names=table.index.name or "row index"), output)


def run_methods(args: Namespace) -> None:
    """Print a methods paragraph."""
    from bayesnb.inspection import describe_methods

    print(describe_methods(bayesnb.load(args.model)))


@contextmanager
def _read_labelled_rows(model: BayesianNB, args: Namespace, has_groups: bool = True) -> Iterator[tuple[Any, Any, Any]]:
    """Yield X, y and the groups from `args.table`. An InputError inside the context also names a doubtful encoding."""
    if not (target := getattr(args, "target", model.target_name_)):
        raise InputError("The model has no target name. Specify the column of class labels with --target.")
    dialect = restore_dialect(model, args.table, read_dialect(vars(args)))
    required_columns = [args.group] if "group" in args else []
    with annotate_encoding_errors(args.table, dialect):
        table, y = tables.read_labelled_table(
            model, args.table, dialect, target, required=required_columns, ignore_case="ignore_case" in args
        )
        group = getattr(args, "group", model.notes_.get("group")) if has_groups else None
        if group and group not in table:
            emit_warning(
                f"The table lacks the model's group column {format_value(group)}, so the metrics may be optimistic. "
                "Specify --group."
            )
        yield tables.build_features(model, table), y, table.get(group)


def _output_ranking(table: pd.DataFrame, output_path: Path | None) -> None:
    """Print the leading rows of `table`, and write all of them to `output_path`."""
    print(format_table(table.head(MAX_PRINTED_ROWS)))
    if output_path:
        write_chunks([table], output_path)
    elif len(table) > MAX_PRINTED_ROWS:
        print(f"... and {len(table) - MAX_PRINTED_ROWS:,} more. Write them all with -o.")


def _build_diagnostic_kwargs(options: EvaluateOptions, classes: Any) -> dict[str, Any]:
    positive = None if options.positive is None else tables.resolve_class_label(str(options.positive), classes)
    return {
        "positive": positive,
        "threshold": options.threshold,
        "prevalence": options.prevalence,
        "prob": options.prob,
    }


def _output_predictions(model: BayesianNB, options: PredictOptions, dialect: Dialect) -> None:
    model = predictions.apply_class_prior(model, options)
    if options.table:
        _predict_file(model, options, options.table, restore_dialect(model, options.table, dialect))
    elif options.is_aggregate:
        _output_table(predictions.predict_aggregate(model, options.rows, options), options.output)
    else:
        table, rows = predictions.predict_rows(model, options.rows, options), pd.DataFrame(options.rows)
        print(*format_predictions(table, rows, options.interval), sep="\n")
        if options.output:
            write_chunks([predictions.prepend_unused_columns(table, rows, model)], options.output)


def _predict_file(model: BayesianNB, options: PredictOptions, path: Path, dialect: Dialect) -> None:
    def predict_chunk(chunk: TableChunk) -> pd.DataFrame:
        return predictions.prepend_unused_columns(
            predictions.predict_rows(model, chunk.table, options), chunk.as_written, model
        )

    with annotate_encoding_errors(path, dialect):
        chunks = tables.read_model_chunks(model, path, dialect, required=[options.group] if options.group else [])
        if options.is_aggregate:
            write_chunks(
                [predictions.predict_aggregate(model, pd.concat(chunk.table for chunk in chunks), options)],
                options.output,
            )
        else:
            with aggregate_warnings(predict_chunk) as predict_and_record:
                write_chunks(map(predict_and_record, chunks), options.output)


def _output_table(table: pd.DataFrame, output_path: Path | None) -> None:
    print(format_table(table))
    if output_path:
        write_chunks([table], output_path)
