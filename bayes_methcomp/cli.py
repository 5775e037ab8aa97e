"""The command line. It imports nothing heavy until a command is named, so that ``--help`` is instant."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence

from bayes_methcomp import __version__
from bayes_methcomp.exceptions import DataError

COMMANDS = {
    "report": "analyse a study and write one self-contained page",
    "fit": "fit a study, print the estimates and checks, and save the fit",
    "recalibrate": "give the true values behind new readings, from a saved fit",
    "repeatability": "give the smallest real change, from test-retest pairs",
    "demo": "fit a simulated study both ways, and write its report and plots",
}


def build_parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """List every command, and describe the one that these arguments name."""
    parser = argparse.ArgumentParser(
        prog="bayes-methcomp", description="Can a new method of measurement replace the reference?"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=text,
            description=f"{text.capitalize()}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name in arguments[:1]:
            from bayes_methcomp import flags

            flags.describe(name, command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names from the data must survive any locale.
        sys.stdout.reconfigure(encoding="utf-8")
    options = argparse.Namespace()
    try:
        build_parser(arguments).parse_args(arguments, options)
        from bayes_methcomp import commands

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(
                f"warning: {as_flags(str(message), options)}", file=sys.stderr
            )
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
