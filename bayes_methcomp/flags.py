"""Each command's options. One that stands for an argument of the library takes its choices and default."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from inspect import signature
from typing import Any, get_type_hints

import bayes_methcomp as bmc
from bayes_methcomp.arguments import choices
from bayes_methcomp.exports import FIGURE_FORMATS, TABLE_FORMATS
from bayes_methcomp.model.options import BayesBias, BayesSd, EbBias, EbSd

LAYOUTS = """\
layouts:
  a row per reading    --subject id --method device --value y --reference J --new S
  a column per method  --subject id --reference y2 --new y1
  a row per subject    --reference J1 J2 J3 --new S1 S2 S3
"""


def describe(command: str, parser: ArgumentParser) -> None:
    """Add a command's options."""
    _flags_of(bmc.Fit.summary, parser)("prob", "probability of each interval", type=float)
    {
        "report": _report,
        "fit": _fit,
        "recalibrate": _recalibrate,
        "repeatability": _repeatability,
        "demo": _demo,
    }[command](parser)


def _flags_of(function: Callable[..., Any], group: Any) -> Callable[..., None]:
    parameters, hints = signature(function).parameters, get_type_hints(function)

    def flag(name: str, text: str, **options: Any) -> None:
        default = parameters[name].default
        if default is False:
            options = {"action": "store_true"}
        elif words := choices(hints[name]):
            options = {"choices": words} | options
        if default is not parameters[name].empty:
            options["default"] = default
            text += " (default %(default)s)" * bool(default)
        group.add_argument(f"--{name.replace('_', '-')}", help=text, **options)

    return flag


def _file_options(parser: ArgumentParser) -> None:
    flag = _flags_of(bmc.read_study, parser.add_argument_group("if the file is ambiguous"))
    flag("sheet", "a workbook's sheet, by name or number from 1")
    flag("header", "the header's row or rows, from 1", type=int, nargs="+", metavar="ROW")
    flag("decimal", "the decimal mark, . or ,", metavar="MARK")
    flag("missing", "more codes that mean no reading, such as -999", nargs="*", metavar="CODE")
    flag("censored", "what to do with cells such as <5")
    flag("summary_rows", "what to do with rows of means or SDs")


def _study_options(parser: ArgumentParser) -> None:
    parser.epilog = LAYOUTS
    parser.add_argument("file", help="CSV, TSV, Excel, Stata, SPSS or Parquet")
    flag = _flags_of(bmc.read_study, parser.add_argument_group("the study"))
    flag("reference", "the reference's name or columns", nargs="+", required=True, metavar="NAME")
    flag("new", "the new method's name or columns", nargs="+", required=True, metavar="NAME")
    flag("subject", "the column of subject labels", metavar="COLUMN")
    flag("method", "the column of method names, with a row per reading", metavar="COLUMN")
    flag("value", "the column of readings, with a row per reading", metavar="COLUMN")
    flag("replicate", "the column of replicate numbers", metavar="COLUMN")
    flag("time", "the column of times or dates, for a true value with a trend", metavar="COLUMN")
    flag(
        "occasion",
        "the column that marks simultaneous readings; alone, the k-th of each method",
        nargs="?",
        const=True,
        metavar="COLUMN",
    )
    flag("units", "the reference's units")
    flag("new_units", "the new method's, if they differ", metavar="UNITS")
    flag("names", "what to call the methods", nargs=2, metavar=("REFERENCE", "NEW"))
    flag("dayfirst", "whether dates have the day first", action=BooleanOptionalAction)
    flag(
        "repeated_rows",
        "pool takes a subject's further rows as replicates; keep also accepts a repeated block",
    )
    flag("label_case", "whether p1 and P1 are one subject")
    flag("gross_errors", "what to do with a reading that no error of measurement explains")
    _file_options(parser)
    group = parser.add_argument_group("the model")
    eb, bayes = _flags_of(bmc.fit_eb, group), _flags_of(bmc.fit_bayes, group)
    eb("sd", "how the SDs depend on the level; fractional is for EB only", choices=choices(EbSd | BayesSd))
    eb("bias", "curve gives each estimator its own", choices=[*choices(EbBias | BayesBias), "curve"])
    bayes("trait", "Bayes: distribution of true values")
    bayes("errors", "student learns how heavy the tails are")
    bayes("subject_effect", "Bayes: which methods have one")
    eb("as_published", "EB: the paper's procedure untouched")
    eb("first_stage", "EB: the reference's error variance")
    group.add_argument("--seed", type=int, default=1, help="Bayes: the sampler's seed (default 1)")


def _report(parser: ArgumentParser) -> None:
    formats = TABLE_FORMATS + FIGURE_FORMATS
    parser.add_argument("-o", "--output", default="report.html", help="the page (default report.html)")
    parser.add_argument("--export", metavar="FOLDER", help="also write each table and figure there")
    parser.add_argument("--formats", nargs="+", default=formats, choices=formats, help="(default all)")
    parser.add_argument("--title", help="the page's heading")
    parser.add_argument("--estimator", default="both", choices=["both", "eb", "bayes"], help="(default both)")
    _study_options(parser)
    group = parser.add_argument_group("limits for a verdict")
    tolerance, verdict = _flags_of(bmc.Tolerance, group), _flags_of(bmc.Fit.verdict, group)
    tolerance("absolute", "the largest acceptable difference", type=float)
    tolerance("percent", "the same as a percentage; with both, the greater counts", type=float)
    verdict("required", "share of readings that must agree", type=float)
    verdict("at", "decision levels", type=float, nargs="+", metavar="LEVEL")


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", help="save the fit as netCDF, such as fit.nc")
    parser.add_argument("--estimator", default="bayes", choices=["eb", "bayes"], help="(default bayes)")
    _study_options(parser)


def _recalibrate(parser: ArgumentParser) -> None:
    parser.add_argument("fit", help="a file from the fit command")
    parser.add_argument("file", nargs="?", help="a table of new readings")
    parser.add_argument("--value", metavar="COLUMN", help="its readings (default: the new method's name)")
    parser.add_argument("--subject", metavar="COLUMN", help="a column of labels to carry over")
    flag = _flags_of(bmc.Fit.true_value, parser)
    flag("readings", "readings, in place of a file", type=float, nargs="+", metavar="Y")
    flag("population", "whether new subjects are like those studied")
    parser.add_argument("-o", "--output", help="a .csv or .json file (default: CSV on stdout)")
    _file_options(parser)


def _repeatability(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a table with a row per pair")
    parser.add_argument("--first", required=True, metavar="COLUMN", help="the test readings")
    parser.add_argument("--second", required=True, metavar="COLUMN", help="the retest readings")
    parser.add_argument("--group", metavar="COLUMN", help="test for an effect of this grouping")
    flag = _flags_of(bmc.fit_repeatability, parser)
    flag("form", "how error grows with level")
    flag("as_published", "the paper's procedure untouched")
    flag("bayesian", "the Bayesian counterpart")
    flag("units", "for the plot")
    flag("gross_errors", "what to do with a pair that no error of measurement explains")
    parser.add_argument("--at", type=float, nargs="+", metavar="LEVEL", help="baselines of the look-up table")
    parser.add_argument("--plot", metavar="FILE", help="save the plot as .png, .svg or .pdf")
    parser.add_argument("-o", "--output", help="save the look-up table as .csv or .json")
    _flags_of(bmc.read_study, parser)(
        "repeated_rows", "what to do with a repeated block", choices=["error", "keep"]
    )
    _file_options(parser)


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="demo", metavar="FOLDER", help="(default demo)")
