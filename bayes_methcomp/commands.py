"""What each command does. Results go to stdout and progress to stderr."""

import sys
from argparse import Namespace
from collections.abc import Callable, Hashable, Iterable, Iterator
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_methcomp as bmc
from bayes_methcomp import display
from bayes_methcomp.arguments import Probability, conformed
from bayes_methcomp.atomic import PathLike, require_writable, write_figure
from bayes_methcomp.display import left_out_notes, number, percent
from bayes_methcomp.estimators.bayes.record import Joint
from bayes_methcomp.estimators.eb.record import TwoStage
from bayes_methcomp.exceptions import DataError, require_choice
from bayes_methcomp.exports import as_csv, write_table
from bayes_methcomp.fit.record import Record
from bayes_methcomp.reading.cells import Spelling, parse_readings
from bayes_methcomp.reading.files import read_table
from bayes_methcomp.reading.labels import parse_labels
from bayes_methcomp.reading.pasted_rows import refuse_pasted_rows
from bayes_methcomp.reading.summary_rows import refuse_summary_rows
from bayes_methcomp.robust.gross_errors import GrossErrors
from bayes_methcomp.study.requirements import require_fittable

type Estimator = tuple[Callable[..., "bmc.Fit"], type[Record]]

ESTIMATORS: dict[str, Estimator] = {"eb": (bmc.fit_eb, TwoStage), "bayes": (bmc.fit_bayes, Joint)}


def _progress(text: str) -> None:
    print(text, file=sys.stderr)


def _protect(inputs: Iterable[PathLike | None], outputs: Iterable[PathLike | None]) -> None:
    sources = [Path(path) for path in inputs if path and Path(path).exists()]
    for output in map(Path, filter(None, outputs)):
        if output.exists() and any(output.samefile(source) for source in sources):
            raise DataError(f"{output} is an input, and will not be overwritten. Choose another output.")


def _prepare(options: Namespace, endings: tuple[str, ...] = ()) -> None:
    conformed("prob", options.prob, Probability)
    _protect([options.file, getattr(options, "fit", None)], [options.output, getattr(options, "plot", None)])
    if options.output:
        suffix = require_writable(options.output).suffix.lower()
        if endings:
            require_choice("the output's file ending", suffix, endings)


def _given(function: Callable[..., Any], options: Namespace, *skipped: str) -> dict[str, Any]:
    """The options that are arguments of this function."""
    names = set(signature(function).parameters) - set(skipped)
    return {name: value for name, value in vars(options).items() if name in names}


def _study(options: Namespace) -> "bmc.Study":
    """Read the study, once it is clear that every option of the model will be used."""
    chosen = [function for function, _ in _estimators(options)]
    for function, _ in ESTIMATORS.values():
        for name, value in _given(function, options, "seed").items():
            used = any(name in signature(each).parameters for each in chosen)
            if not used and value != signature(function).parameters[name].default:
                raise DataError(
                    f"{name}= does not apply to --estimator {options.estimator}. Leave it out, or change the "
                    "estimator."
                )
    return bmc.read_study(options.file, **_given(bmc.read_study, options))


def _estimators(options: Namespace) -> list[Estimator]:
    return [estimator for name, estimator in ESTIMATORS.items() if options.estimator in ("both", name)]


def _fits(study: "bmc.Study", options: Namespace) -> Iterator["bmc.Fit"]:
    for function, record in _estimators(options):
        _progress(f"Fitting {record.title}")
        # --seed is the sampler's alone.
        arguments = _given(function, options, *["seed"] * (function is bmc.fit_eb))
        yield function(study, **arguments | ({"bias": record.curved_bias} if options.bias == "curve" else {}))


def _columns(
    options: Namespace, numeric: list[Hashable], label: str | None
) -> tuple[pd.DataFrame, pd.Series]:
    """Columns of readings and one of labels, which may be blank, indexed by the file's rows."""
    table = read_table(options.file, [*numeric, *filter(None, [label])], options.sheet, options.header)
    rows = table.cells.index
    values, censored = parse_readings(
        table.cells[numeric], Spelling(options.decimal, options.censored, options.missing, table.separator)
    )
    if options.summary_rows == "error":
        refuse_summary_rows(values, [table.margin])
    if getattr(options, "repeated_rows", "keep") == "error":
        refuse_pasted_rows(values, table.cells.drop(columns=numeric))
    for note in left_out_notes(
        {"empty rows": table.empty_rows, "readings beyond a limit of detection": censored.sum()}
    ):
        _progress(note)
    codes, labels, _ = parse_labels(table.labelled(label) if label else pd.Series("", rows))
    return pd.DataFrame(values, rows), pd.Series(labels[codes], rows)


def report(options: Namespace) -> None:
    """Write the report of a study."""
    _prepare(options, (".html", ".htm"))
    limited = options.absolute is not None or options.percent is not None
    tolerance = bmc.Tolerance(absolute=options.absolute, percent=options.percent) if limited else None
    study = _study(options)
    source: bmc.Study | dict[str, bmc.Fit] = study
    try:
        require_fittable(GrossErrors.find(study).kept(study))
    except DataError:
        _progress("The study does not support a fit; reporting what it does support")
    else:
        source = {fit.label: fit for fit in _fits(study, options)}
    _progress("Comparing, checking and drawing")
    result = bmc.report(source, tolerance=tolerance, **_given(bmc.report, options, "seed"))
    if options.export:
        _protect([options.file], result.export_paths(options.export, options.formats))
        result.export(options.export, options.formats)
    result.save(options.output)
    print(result)
    _progress(f"Wrote {options.output}")


def fit(options: Namespace) -> None:
    """Fit a study and save the fit."""
    _prepare(options)
    study = _study(options)
    (result,) = _fits(study, options)
    if options.output:
        result.save(options.output)
        _progress(f"Wrote {options.output}")
    print(study, display.as_text(result._parts(options.prob)), result.check(), sep="\n\n")


def recalibrate(options: Namespace) -> None:
    """Give the true values behind new readings."""
    _prepare(options, (".csv", ".json"))
    if (options.file is None) == (options.readings is None):
        raise DataError("Give either a file of new readings or --readings.")
    saved, readings, labels = bmc.load(options.fit), options.readings, None
    if options.file:
        values, labels = _columns(options, [options.value or saved.study.new.name], options.subject)
        readings = values[0]
    table = saved.true_value(readings, population=options.population, prob=options.prob)
    table = table.assign(recalibrated=saved.recalibrate(readings)["estimate"].to_numpy()).reset_index()
    if labels is not None and options.subject:
        table.insert(0, "subject", labels.to_numpy())
    assumption = (
        "new subjects are like those studied"
        if options.population == "study"
        else "any true value is as likely as another"
    )
    _progress(f"True values with {percent(options.prob)} intervals, assuming that {assumption}.")
    if blank := int(np.isnan(readings).sum()):
        _progress(f"Rows without a reading, left blank: {blank:,}.")
    if options.output:
        write_table(table, options.output)
    else:
        print(as_csv(table), end="")


def repeatability(options: Namespace) -> None:
    """Give repeatability limits from test-retest pairs."""
    _prepare(options, (".csv", ".json"))
    if options.plot:
        require_choice(
            "the plot's file ending", require_writable(options.plot).suffix.lower(), (".png", ".svg", ".pdf")
        )
    values, groups = _columns(options, [options.first, options.second], options.group)
    result = bmc.fit_repeatability(
        values[0], values[1], **_given(bmc.fit_repeatability, options, "first", "second")
    )
    table = result.table(options.at, prob=options.prob)
    print(display.as_text(result._parts(options.prob)))
    shown = {
        "Forms compared": result.forms,
        "Share of pairs inside the limits": result.share_inside(options.prob),
        "Look-up table": table,
    }
    if options.group:
        shown[f"Effect of {options.group}"] = result.group_test(groups.mask(groups == "")).to_frame().T
    for title, frame in shown.items():
        print(f"\n{title}\n{pd.DataFrame(frame).to_string(float_format=number)}")
    if options.output:
        write_table(table, options.output)
    if options.plot:
        from bayes_methcomp.plots.style import as_figure

        write_figure(options.plot, as_figure(bmc.plot_repeatability, result, prob=options.prob))


def demo(options: Namespace) -> None:
    """Fit a simulated study both ways."""
    conformed("prob", options.prob, Probability)
    folder = Path(options.output)
    folder.mkdir(parents=True, exist_ok=True)
    study = bmc.simulate(seed=1)
    print(
        f"{study}\nSimulated with a differential bias of {study.truth.differential_bias:g} and a "
        f"proportional bias of {study.truth.proportional_bias:g}.\n"
    )
    _progress("Fitting both estimators")
    fits = {"EB": bmc.fit_eb(study), "Bayes": bmc.fit_bayes(study, seed=1)}
    print(bmc.compare(fits, prob=options.prob))
    _progress("Drawing")
    result = bmc.report(
        fits, folder / "report.html", tolerance=bmc.Tolerance(absolute=15, percent=70), prob=options.prob
    )
    result.export(folder, ["png"])
    _progress(f"Wrote {folder / 'report.html'} and its plots")
