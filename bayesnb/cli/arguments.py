"""The argument parser. Each option's `dest` is the name of the equivalent key in a TOML spec."""

import argparse
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from bayesnb.utils.exceptions import suggest_choice

TABLE_HELP = "a CSV, TSV, Excel, ODS, Parquet, SPSS, Stata or SAS file"
OUTPUT_HELP = "CSV, TSV, xlsx or Parquet file"
MODEL_WITH_ROWS_HELP = "a model that was fitted with --include-rows"
PROB_HELP = "probability mass of the intervals (default: 0.9)"


class Parser(argparse.ArgumentParser):
    """Parser with concise errors. Unspecified options are omitted from the result, so they do not override a spec."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, suggest_on_error=True, **kwargs)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flags = re.findall(r"--[\w-]+", self.format_usage())
            self.error(
                f"Unrecognised argument {unknown[0]}. {suggest_choice(unknown[0], flags, list_choices=False)}".rstrip()
            )
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> Parser:
    """Build the parser for all subcommands."""
    parser = Parser(prog="bayesnb", description="Naive Bayes classification in PyMC, with posterior uncertainty.")
    parser.add_argument("--version", action="version", version=version("bayesnb"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> Parser:
        return subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    fit = add_command("fit", "fit a model to a table, or from a TOML spec")
    fit.add_argument("source", type=Path, metavar="TABLE|SPEC.toml", help=f"{TABLE_HELP}, or a TOML spec")
    fit.add_argument("-o", "--output", type=Path, metavar="MODEL.nc", help="file to save the model to")
    fit.add_argument(
        "--include-rows",
        action="store_true",
        help="also save the training rows, for --sensitivity, importance and label-errors",
    )
    _add_label_options(fit)
    _add_column_options(fit)
    _add_model_options(fit)
    fit.add_argument("--weight", metavar="COLUMN", help="column of sample weights")
    fit.add_argument(
        "--weight-type",
        choices=("auto", "frequency", "sampling"),
        help="whether the weights are counts, or relative, as in a survey (default: auto)",
    )

    predict = add_command("predict", "classify the rows of a table with a saved model")
    predict.add_argument("model", type=Path, metavar="MODEL.nc")
    predict.add_argument("table", type=Path, metavar="TABLE", help=TABLE_HELP)
    predict.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="CSV, TSV, xlsx or Parquet file (default: CSV on stdout)"
    )
    _add_predict_options(predict)

    ratios = add_command("ratios", "compute the likelihood ratios of a column from a saved model")
    ratios.add_argument("model", type=Path, metavar="MODEL.nc")
    ratios.add_argument("column", metavar="COLUMN")
    ratios.add_argument(
        "--values", nargs="+", metavar="VALUE", help="values to evaluate (default: all levels, or five typical values)"
    )
    ratios.add_argument("--interval", "--prob", type=float, metavar="P", help=PROB_HELP)
    ratios.add_argument("-o", "--output", type=Path, metavar="OUT", help=OUTPUT_HELP)

    evaluate = add_command("evaluate", "cross-validate against baselines, or score a saved model on an external table")
    evaluate.add_argument(
        "source", type=Path, metavar="TABLE|SPEC.toml|MODEL.nc", help=f"{TABLE_HELP}, a TOML spec, or a saved model"
    )
    evaluate.add_argument("table", nargs="?", type=Path, metavar="TABLE", help="labelled data, after a saved model")
    evaluate.add_argument("--folds", type=int, metavar="N", help="number of folds (default: 5)")
    evaluate.add_argument("--coverage", type=float, metavar="P", help="coverage of prediction sets (default: 0.9)")
    _add_per_class_option(evaluate)
    evaluate.add_argument("--by-class", type=Path, metavar="OUT", help="write per-class metrics to this file")
    evaluate.add_argument("--by-group", type=Path, metavar="OUT", help="write each group's metrics to this file")
    evaluate.add_argument("--net-benefit", type=Path, metavar="OUT", help="write the decision curve to this file")
    evaluate.add_argument("--calibration", type=Path, metavar="OUT", help="write the calibration curve to this file")
    evaluate.add_argument("--learning-curve", action="store_true", help="also print log loss by training set size")
    evaluate.add_argument("--plot", type=Path, metavar="CURVE.png", help="plot the learning curve to a PNG, PDF or SVG")
    _add_label_options(evaluate)
    _add_diagnostic_options(evaluate)
    _add_column_options(evaluate)
    _add_model_options(evaluate)

    report = add_command("report", "write the metrics and plots of a saved model to a single HTML file")
    report.add_argument("model", type=Path, metavar="MODEL.nc")
    report.add_argument("table", type=Path, metavar="TABLE", help="labelled data: the training set or a held-out set")
    report.add_argument("-o", "--output", type=Path, metavar="REPORT.html", required=True)
    _add_label_options(report)
    _add_diagnostic_options(report)

    recalibrate = add_command("recalibrate", "update a saved model from a few labelled rows of a new site")
    recalibrate.add_argument("model", type=Path, metavar="MODEL.nc")
    recalibrate.add_argument("table", type=Path, metavar="TABLE", help="a random sample of the site's labelled rows")
    recalibrate.add_argument("-o", "--output", type=Path, metavar="UPDATED.nc", required=True)
    _add_label_options(recalibrate, has_groups=False)

    scorecard = add_command("scorecard", "approximate a saved model by whole points")
    scorecard.add_argument("model", type=Path, metavar="MODEL.nc")
    scorecard.add_argument("table", type=Path, metavar="TABLE", help="rows that represent the population")
    selection = scorecard.add_mutually_exclusive_group()
    selection.add_argument("--columns", nargs="+", metavar="COLUMN", help="the columns to use")
    selection.add_argument("--max-columns", dest="columns", type=int, metavar="N", help="most to select (default: 12)")
    scorecard.add_argument("--positive", metavar="CLASS", help="class whose risk is scored")
    scorecard.add_argument("--plot", type=Path, metavar="NOMOGRAM.png", help="draw a nomogram to a PNG, PDF or SVG")

    importance = add_command("importance", "rank the columns of a saved model by what each adds to the others")
    importance.add_argument("model", type=Path, metavar="MODEL.nc", help=MODEL_WITH_ROWS_HELP)

    label_errors = add_command("label-errors", "rank the training rows by how improbable their labels are")
    label_errors.add_argument("model", type=Path, metavar="MODEL.nc", help=MODEL_WITH_ROWS_HELP)
    label_errors.add_argument("table", nargs="?", type=Path, metavar="TABLE", help="required past 2,000 training rows")
    _add_label_options(label_errors, has_groups=False)

    methods = add_command("methods", "print a methods paragraph for a saved model")
    methods.add_argument("model", type=Path, metavar="MODEL.nc")

    for command in (evaluate, report, importance):
        command.add_argument("--prob", type=float, metavar="P", help=PROB_HELP)
    for command in (scorecard, importance, label_errors):
        command.add_argument("-o", "--output", type=Path, metavar="OUT", help=OUTPUT_HELP)
    for command in (fit, predict, evaluate, report, recalibrate, scorecard, label_errors):
        _add_dialect_options(command)
    return parser


def _add_label_options(command: Parser, has_groups: bool = True) -> None:
    command.add_argument("--target", metavar="COLUMN", help="column of class labels")
    if has_groups:
        command.add_argument("--group", metavar="COLUMN", help="column of subjects or sites, whose rows are dependent")
    command.add_argument("--ignore-case", action="store_true", help="merge classes and levels that differ only in case")


def _add_diagnostic_options(command: Parser) -> None:
    group = command.add_argument_group("diagnostic test metrics")
    group.add_argument("--positive", metavar="CLASS", help="positive class (default: the minority class of two)")
    group.add_argument("--threshold", type=float, metavar="P", help="probability threshold for a positive prediction")
    group.add_argument("--prevalence", type=float, metavar="P", help="positive class prevalence, for predictive values")


def _add_column_options(command: Parser) -> None:
    group = command.add_argument_group("column options")
    group.add_argument("--drop", action="append", metavar="COLUMN", help="exclude a column; repeatable")
    group.add_argument("--text", metavar="COLUMN", help="free-text column, modelled as word counts")
    group.add_argument(
        "--counts", action="extend", nargs="+", metavar="COLUMN", help="count columns, modelled as one multinomial"
    )
    group.add_argument(
        "--order",
        action="append",
        nargs="+",
        metavar=("COLUMN", "LEVEL"),
        help="levels of an ordinal column or of the target, in ascending order",
    )
    group.add_argument(
        "--families", metavar="auto|FAMILY", help="distribution family of all numeric columns (default: auto)"
    )
    group.add_argument(
        "--family",
        action="append",
        type=_parse_assignment,
        metavar="COLUMN=FAMILY",
        help="family of a single column: gaussian, lognormal, power, student_t, count, ordinal, categorical, "
        "time_of_day, angle, multi_select or auto",
    )


def _add_model_options(command: Parser) -> None:
    group = command.add_argument_group("model options")
    group.add_argument("--plain", action="store_true", help="assume Gaussian numeric columns, independent within class")
    group.add_argument(
        "--dependence", choices=("auto", "none", "learn"), help="whether to model correlations (default: auto)"
    )
    group.add_argument(
        "--gaps", choices=("ignore", "informative"), help="treatment of missing values (default: ignore)"
    )
    _add_class_prior_options(group)
    group.add_argument(
        "--belief",
        action="append",
        nargs=3,
        metavar=("COLUMN", "CLASS", "BELIEF"),
        help="informative prior in TOML syntax, such as 'mean=[168,178], sd=[4,9]' or 'shares={yes=0.2}'",
    )
    group.add_argument("--no-calibrate", dest="calibrate", action="store_false", help="fix the evidence weights at 1")
    group.add_argument("--sampler", choices=("collapsed", "full"))
    for flag in ("--draws", "--chains", "--tune", "--n-jobs"):
        group.add_argument(flag, type=int, metavar="N")
    group.add_argument("--target-accept", type=float, metavar="P")
    group.add_argument(
        "--seed", "--random-state", dest="random_state", type=int, metavar="N", help="random seed (default: 0)"
    )


def _add_class_prior_options(group: Any) -> None:
    group.add_argument(
        "--class-prior",
        action="append",
        type=_parse_proportion,
        metavar="CLASS=SHARE",
        help="prior class proportion; repeat for each class",
    )
    group.add_argument(
        "--class-prior-strength",
        type=float,
        metavar="ROWS",
        help="equivalent sample size of --class-prior (default: the proportions are fixed)",
    )


def _add_per_class_option(group: Any) -> None:
    group.add_argument(
        "--no-per-class",
        dest="per_class",
        action="store_false",
        help="use marginal coverage: smaller prediction sets, which can undercover rare classes",
    )


def _add_predict_options(command: Parser) -> None:
    group = command.add_argument_group("prediction options")
    _add_class_prior_options(group)
    group.add_argument("--interval", "--prob", type=float, metavar="P", help=PROB_HELP)
    group.add_argument("--coverage", type=float, metavar="P", help="add conformal prediction sets with this coverage")
    _add_per_class_option(group)
    group.add_argument(
        "--cost",
        action="append",
        nargs=3,
        metavar=("TRUE", "CHOSEN", "COST"),
        help="add minimum expected cost decisions; repeat for each pair of classes",
    )
    group.add_argument("--abstain-cost", type=float, metavar="COST", help="add decisions, with abstention at this cost")
    group.add_argument("--cumulative", action="store_true", help="add P(y ≤ class), for an ordered target")
    group.add_argument("--uncertainty", action="store_true", help="add the total, aleatoric and epistemic entropy")
    group.add_argument("--novelty", action="store_true", help="add the log predictive density and the novelty p-value")
    group.add_argument("--explain", action="store_true", help="add each column's evidence for the predicted class")
    group.add_argument("--sensitivity", action="store_true", help="add the effect of weaker and stronger priors")
    group.add_argument(
        "--next-measurement", action="store_true", help="add the missing column with the highest expected gain"
    )
    group = command.add_argument_group("aggregate output (replaces the per-row predictions)")
    group.add_argument("--group", metavar="COLUMN", help="classify each group from all of its rows")
    group.add_argument("--shares", action="store_true", help="estimate the prevalence of each class in the table")
    group.add_argument("--unknown", action="store_true", help="with --shares, add the proportion from unknown classes")


def _add_dialect_options(command: Parser) -> None:
    group = command.add_argument_group("file parsing options (detected by default)")
    group.add_argument("--encoding", metavar="NAME", help="text encoding, such as utf-8 or gbk")
    group.add_argument("--separator", metavar="CHARACTER", help="field separator: an ASCII character, 'tab' or 'space'")
    group.add_argument("--decimal", metavar="MARK", help="decimal mark: '.' or ','")
    group.add_argument("--header-row", type=int, metavar="N", help="one-based number of the row of column names")
    group.add_argument("--first-row", type=int, metavar="N", help="one-based number of the first data row")
    group.add_argument("--sheet", metavar="NAME", help="worksheet name")
    group.add_argument("--missing", action="append", metavar="WORD", help="additional missing-value marker; repeatable")


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals_sign, value = text.rpartition("=")
    if not equals_sign:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE; got {text!r}")
    return name, value


def _parse_proportion(text: str) -> tuple[str, float]:
    name, value = _parse_assignment(text)
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number") from None
