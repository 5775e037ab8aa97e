"""Plots, saved files, the report and the command line."""

import io
import json
import signal
import subprocess
import sys
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest

import bayes_methcomp as bmc
from bayes_methcomp.cli import main
from tests.helpers import covers, rescaled

INDICES = ("limits", "percentage", "probability", "mse", "rmse", "precision_ratio")
HOSTILE = r"=_$\frac$ <script>50%"
FLAGS = [
    "--subject",
    "subject",
    "--method",
    "method",
    "--value",
    "value",
    "--reference",
    "reference",
    "--new",
    "new",
]


@pytest.fixture(scope="module")
def hostile(study):
    names = {role: f"{HOSTILE}{role}" for role in study.names}
    return bmc.fit_eb(replace(study, names=names, units=dict.fromkeys(names, "$^$")))


@pytest.fixture
def table(study, tmp_path):
    study.to_frame().to_csv(tmp_path / "study.csv", index=False)
    return str(tmp_path / "study.csv")


def drawn(ax, values):
    return any(
        len(line.get_ydata()) == len(values) and np.allclose(line.get_ydata(), values) for line in ax.lines
    )


def test_plots_draw_the_tables_on_the_given_axes(eb, bayes):
    before, ax = dict(matplotlib.rcParams), matplotlib.figure.Figure().subplots()
    assert bmc.plot_precision(eb, bayes, prob=0.8, simultaneous=True, ax=ax) is ax
    for fit in (eb, bayes):
        assert drawn(ax, fit.precision("recalibrated", prob=0.8, simultaneous=True)["upper"])
        assert drawn(bmc.plot_total_bias(fit, prob=0.5), fit.bias(prob=0.5)["lower"])
    assert ax.get_legend().get_title().get_text() == "80% simultaneous confidence and credible bands"
    assert "(mg)" in ax.get_ylabel()
    assert drawn(bmc.plot_recalibration(eb), eb.recalibrate(eb.study.new.value)["estimate"])
    assert len(bmc.plot_bias(eb, bayes).figure.axes) == 2
    assert dict(matplotlib.rcParams) == before


def test_the_remaining_plots_render_any_name(hostile, bayes):
    tolerance = bmc.Tolerance(percent=30)
    planned = bmc.plan(n_subjects=[20, 40], replicates=[(3, 1)], width=0.5, studies=10)
    axes = [bmc.plot_agreement(hostile, index=index, tolerance=tolerance) for index in INDICES]
    axes += [bmc.plot_predictive(bayes, "new", prior=True, studies=30), bmc.plot_residuals(hostile, "gap")]
    axes += [bmc.plot_plan(planned, show) for show in ("width", "chance")]
    for ax in axes:
        ax.figure.canvas.draw()
        assert ax.get_legend().get_texts()
    assert "_mine" in [
        text.get_text() for text in bmc.plot_total_bias({"_mine": hostile}).get_legend().get_texts()
    ]


def test_report_keeps_names_as_text(hostile, tmp_path):
    page = bmc.report({"=a<b>": hostile}, tmp_path / "report.html", tolerance=bmc.Tolerance(absolute=12))
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in html + hostile._repr_html_() + hostile.study._repr_html_()
    assert "&lt;script&gt;50%" in html
    assert "://" not in html
    assert html.count("data:image/png") == len(page.figures) > 15
    page.export(tmp_path, ["csv", "json"])
    assert pd.read_csv(tmp_path / "design.csv")["method"].tolist() == [
        f"'{HOSTILE}reference",
        f"'{HOSTILE}new",
    ]
    assert json.loads((tmp_path / "design.json").read_text("utf-8"))[1]["method"] == f"{HOSTILE}new"
    np.testing.assert_allclose(pd.read_csv(tmp_path / "estimates.csv")["lower"], hostile.summary()["lower"])


def test_different_units_are_never_subtracted(study):
    converted = rescaled(study, 1, 1 / 18)
    fit = bmc.fit_eb(replace(converted, units=study.units | {"new": "mmol"}))
    for refused in (fit.bias, fit.bias_tests, fit.limits_of_agreement, lambda: bmc.plot_total_bias(fit)):
        with pytest.raises(bmc.DataError, match="different units"):
            refused()
    assert covers(fit.mean_reading([15, 35], prob=0.99), study.truth.new_mean(np.array([15, 35])) / 18)
    page = bmc.report(fit, tolerance=bmc.Tolerance(absolute=12))
    assert page.tables["by_level"].index.unique("quantity")[0] == "mean_reading"
    assert not {"total_bias", "limits_new", "bland_altman"} & set(page.figures)
    assert not any("reads low" in finding for finding in page.findings)
    assert len(page.figures["bias"].axes) <= 2
    assert not any("Bias" in ax.get_ylabel() for ax in page.figures["bias"].axes)


def test_report_without_replicates(tmp_path):
    page = bmc.report(bmc.simulate(30, reference_replicates=1, seed=1), tolerance=bmc.Tolerance(absolute=3))
    assert "verdict, could not be estimated" in page.findings[0]
    assert "replicates" in page.findings[0]
    starts = {path.suffix: path.read_bytes()[:5] for path in page.export(tmp_path, ["png", "svg", "pdf"])}
    assert starts == {".png": b"\x89PNG\r", ".svg": b"<?xml", ".pdf": b"%PDF-"}


def test_fit_then_recalibrate(table, eb, tmp_path, capsys):
    saved = str(tmp_path / "fit.nc")
    assert main(["fit", table, *FLAGS, "--estimator", "eb", "-o", saved]) == 0
    assert "proportional_bias" in capsys.readouterr().out
    (readings := tmp_path / "new.csv").write_text("Patient;NEW\n=1+1;20,5\n007;\n")
    assert main(["recalibrate", saved, str(readings), "--subject", "patient"]) == 0
    result = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert result["subject"].tolist() == ["'=1+1", "007"]
    np.testing.assert_allclose(result["upper"], eb.true_value([20.5, np.nan])["upper"], rtol=1e-6)
    readings.write_text("new\n20,5\n31,25\n")
    assert main(["recalibrate", saved, str(readings)]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["reading"].tolist() == [20.5, 31.25]


@pytest.mark.slow
def test_report_demo_and_repeatability_commands(table, study, tmp_path, capsys):
    assert (
        main(
            ["report", table, *FLAGS, "--estimator", "eb", "--percent", "80", "-o", str(tmp_path / "r.html")]
        )
        == 0
    )
    assert "acceptable at true values" in (tmp_path / "r.html").read_text("utf-8")
    assert main(["demo", "-o", str(tmp_path / "demo")]) == 0
    assert {"report.html", "bias.png", "precision.png"} <= {
        path.name for path in (tmp_path / "demo").iterdir()
    }
    assert "held-out subjects" in capsys.readouterr().out
    pairs = pd.DataFrame(study.new.value.reshape(-1, 3), columns=list("abc")).assign(sex=["F", "M"] * 40)
    pairs.to_csv(tmp_path / "pairs.csv")
    flags = [
        "--first",
        "a",
        "--second",
        "b",
        "--group",
        "sex",
        "--at",
        "20",
        "--plot",
        str(tmp_path / "r.svg"),
    ]
    assert (
        main(["repeatability", str(tmp_path / "pairs.csv"), *flags, "-o", str(tmp_path / "table.csv")]) == 0
    )
    expected = bmc.fit_repeatability(study, "new").table([20])["upper_limit"].item()
    assert pd.read_csv(tmp_path / "table.csv")["upper_limit"].item() == pytest.approx(expected)


def test_options_reach_only_the_estimator_that_has_them(table, tmp_path, capsys):
    eb = ["fit", table, *FLAGS, "--estimator", "eb"]
    assert main([*eb, "--bias", "curve", "--sd", "power", "-o", str(tmp_path / "fit.nc")]) == 0
    expected = {"bias": "fractional", "sd": "power", "first_stage": "pooled", "seed": 0}
    assert bmc.load(tmp_path / "fit.nc").settings.items() > expected.items()
    assert main([*eb, "--trait", "normal"]) == 1
    assert "--trait does not apply" in capsys.readouterr().err


def test_errors_are_one_line_and_inputs_are_safe(table, tmp_path, capsys):
    (link := tmp_path / "alias.nc").symlink_to(table)
    before = link.read_bytes()
    assert main(["fit", table, *FLAGS, "-o", str(link)]) == 1
    assert "will not be overwritten" in capsys.readouterr().err
    assert link.read_bytes() == before
    link.write_text("a,b\n<5,2\n")
    assert main(["fit", table, "--reference", "a", "--new", "b"]) == 1
    assert (
        capsys.readouterr()
        .err.strip()
        .endswith("Pass --censored 'drop' to leave them out; they will be counted.")
    )


def test_ctrl_c_during_sampling(table, tmp_path, bayes):
    # So many draws that no sampler could finish before the signal.
    endless = """
import sys, bayes_methcomp.cli
bayes_methcomp.fit_bayes.__wrapped__.__kwdefaults__.update(draws=100_000, chains=64, progress=True)
sys.exit(bayes_methcomp.cli.main())
"""
    command = [sys.executable, "-c", endless, "fit", table, *FLAGS, "-o", str(tmp_path / "fit.nc")]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("Sampling") for line in process.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1.5)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip().endswith("Interrupted.")
        assert process.wait() == 130
    assert not (tmp_path / "fit.nc").exists()
