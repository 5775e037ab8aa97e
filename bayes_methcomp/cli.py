"""The command line's arguments. It imports nothing heavy, so that ``--help`` is instant."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence

from bayes_methcomp import __version__
from bayes_methcomp.exceptions import DataError

LAYOUTS = """\
layouts:
  a row per reading    --subject id --method device --value y --reference J --new S
  a column per method  --subject id --reference y2 --new y1
  a row per subject    --reference J1 J2 J3 --new S1 S2 S3
"""


def _file_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("if the file is ambiguous")
    group.add_argument("--sheet", help="a workbook's sheet, by name or number from 1")
    group.add_argument(
        "--header", type=int, nargs="+", metavar="ROW", help="the header's row or rows, from 1"
    )
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    group.add_argument(
        "--missing", nargs="*", metavar="CODE", help="more codes that mean no reading, such as -999"
    )
    group.add_argument(
        "--censored", choices=["error", "drop"], default="error", help="what to do with cells such as <5"
    )
    group.add_argument(
        "--summary-rows",
        choices=["error", "keep"],
        default="error",
        help="what to do with rows of means or SDs",
    )


def _study_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="CSV, TSV, Excel, Stata, SPSS or Parquet")
    group = parser.add_argument_group("the study")
    group.add_argument(
        "--reference", nargs="+", required=True, metavar="NAME", help="the reference's name or columns"
    )
    group.add_argument(
        "--new", nargs="+", required=True, metavar="NAME", help="the new method's name or columns"
    )
    for name, text in {
        "subject": "subject labels",
        "method": "method names, with a row per reading",
        "value": "readings, with a row per reading",
        "replicate": "replicate numbers",
        "time": "times or dates, for a true value with a trend",
    }.items():
        group.add_argument(f"--{name}", metavar="COLUMN", help=f"the column of {text}")
    group.add_argument(
        "--occasion",
        nargs="?",
        const=True,
        metavar="COLUMN",
        help="the column that marks simultaneous readings; alone, the k-th of each method",
    )
    group.add_argument("--units", default="", help="the reference's units")
    group.add_argument("--new-units", metavar="UNITS", help="the new method's, if they differ")
    group.add_argument("--names", nargs=2, metavar=("REFERENCE", "NEW"), help="what to call the methods")
    group.add_argument(
        "--dayfirst", action=argparse.BooleanOptionalAction, help="whether dates have the day first"
    )
    group.add_argument(
        "--repeated-rows",
        choices=["error", "pool", "keep"],
        default="error",
        help="pool takes a subject's further rows as replicates; keep also accepts a repeated block",
    )
    group.add_argument(
        "--label-case",
        choices=["error", "same", "different"],
        default="error",
        help="whether p1 and P1 are one subject",
    )
    _file_options(parser)
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--sd",
        default="linear",
        choices=["linear", "constant", "power", "constant+proportional", "fractional"],
        help="how the SDs depend on the level; fractional is for EB only",
    )
    group.add_argument(
        "--bias", default="linear", choices=["linear", "curve"], help="a straight line or a curve"
    )
    group.add_argument(
        "--trait",
        default="flexible",
        choices=["flexible", "normal", "lognormal"],
        help="Bayes: distribution of true values",
    )
    group.add_argument(
        "--errors", default="normal", choices=["normal", "student"], help="Bayes: student resists outliers"
    )
    group.add_argument(
        "--subject-effect",
        default="auto",
        choices=["auto", "new", "both", "none"],
        help="Bayes: which methods have one",
    )
    group.add_argument("--as-published", action="store_true", help="EB: the paper's procedure untouched")
    group.add_argument(
        "--first-stage",
        default="pooled",
        choices=["pooled", "deciles"],
        help="EB: the reference's error variance",
    )
    group.add_argument("--seed", type=int, default=1, help="Bayes: the sampler's seed (default 1)")


def build_parser() -> argparse.ArgumentParser:
    """Describe every command."""
    parser = argparse.ArgumentParser(
        prog="bayes-methcomp", description="Can a new method of measurement replace the reference?"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, epilog: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name,
            help=text,
            description=f"{text.capitalize()}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        added.add_argument(
            "--prob", type=float, default=0.95, help="probability of each interval (default 0.95)"
        )
        return added

    report = command("report", "analyse a study and write one self-contained page", LAYOUTS)
    report.add_argument("-o", "--output", default="report.html", help="the page (default report.html)")
    report.add_argument("--export", metavar="FOLDER", help="also write each table and figure there")
    report.add_argument(
        "--formats",
        nargs="+",
        default=["csv", "json", "png", "svg", "pdf"],
        choices=["csv", "json", "png", "svg", "pdf"],
        help="of those files (default all)",
    )
    report.add_argument("--title", help="the page's heading")
    report.add_argument(
        "--estimator",
        default="both",
        choices=["both", "eb", "bayes"],
        help="which fits to make (default both)",
    )
    _study_options(report)
    limits = report.add_argument_group("limits for a verdict")
    limits.add_argument("--absolute", type=float, help="the largest acceptable difference")
    limits.add_argument(
        "--percent", type=float, help="the same as a percentage; with both, the greater counts"
    )
    limits.add_argument(
        "--required", type=float, default=0.95, help="share of readings that must agree (default 0.95)"
    )
    limits.add_argument("--at", type=float, nargs="+", metavar="LEVEL", help="decision levels")

    fit = command("fit", "fit a study, print the estimates and checks, and save the fit", LAYOUTS)
    fit.add_argument("-o", "--output", help="save the fit as netCDF, such as fit.nc")
    fit.add_argument("--estimator", default="bayes", choices=["eb", "bayes"], help="default bayes")
    _study_options(fit)

    recalibrate = command("recalibrate", "give the true values behind new readings, from a saved fit")
    recalibrate.add_argument("fit", help="a file from the fit command")
    recalibrate.add_argument("file", nargs="?", help="a table of new readings")
    recalibrate.add_argument(
        "--value", metavar="COLUMN", help="its column of readings (default: the new method's name)"
    )
    recalibrate.add_argument("--subject", metavar="COLUMN", help="a column of labels to carry over")
    recalibrate.add_argument(
        "--readings", type=float, nargs="+", metavar="Y", help="readings, in place of a file"
    )
    recalibrate.add_argument(
        "--population",
        default="study",
        choices=["study", "flat"],
        help="whether new subjects are like those studied",
    )
    recalibrate.add_argument("-o", "--output", help="a .csv or .json file (default: CSV on stdout)")
    _file_options(recalibrate)

    retest = command("repeatability", "give the smallest real change, from test-retest pairs")
    retest.add_argument("file", help="a table with a row per pair")
    retest.add_argument("--first", required=True, metavar="COLUMN", help="the test readings")
    retest.add_argument("--second", required=True, metavar="COLUMN", help="the retest readings")
    retest.add_argument("--group", metavar="COLUMN", help="test for an effect of this grouping")
    retest.add_argument(
        "--form",
        default="auto",
        choices=["auto", "sqrt", "proportional", "constant", "linear", "fractional"],
        help="how error grows with level",
    )
    retest.add_argument("--as-published", action="store_true", help="the paper's procedure untouched")
    retest.add_argument("--bayesian", action="store_true", help="the Bayesian counterpart")
    retest.add_argument("--at", type=float, nargs="+", metavar="LEVEL", help="baselines of the look-up table")
    retest.add_argument("--units", default="", help="for the plot")
    retest.add_argument("--plot", metavar="FILE", help="save the plot as .png, .svg or .pdf")
    retest.add_argument("-o", "--output", help="save the look-up table as .csv or .json")
    retest.add_argument(
        "--repeated-rows", choices=["error", "keep"], default="error", help="what to do with a repeated block"
    )
    _file_options(retest)

    demo = command("demo", "fit a simulated study both ways, and write its report and plots")
    demo.add_argument("-o", "--output", default="demo", metavar="FOLDER", help="default demo")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names from the data must survive any locale.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from bayes_methcomp import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            getattr(commands, options.command)(options)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except (DataError, OSError) as error:
        print(f"error: {as_flags(str(error), options)}", file=sys.stderr)
        return 1
    return 0


def as_flags(message: str, options: argparse.Namespace) -> str:
    """Respell a remedy such as ``censored='drop'`` as this command's option."""

    def respelled(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or ""
        if name not in vars(options):
            return match[0]
        flag = name.replace("_", "-")
        if value in ("True", "False"):
            return f"--{'no-' * (value == 'False')}{flag}"
        return f"--{flag} {value.strip('[]').replace(', ', ' ')}".strip()

    return re.sub(r"\b([a-z_]+)=('[^']*'|\[[^\]]*\]|True|False)?", respelled, message)
