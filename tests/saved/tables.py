"""Every table of a fit as one column of numbers, to compare a saved fit across releases."""

import warnings

import pandas as pd

import bayes_methcomp as bmc

TOLERANCE = bmc.Tolerance(absolute=5, percent=25)
AT = [15, 33]


def every_table(fit):
    calls = {
        "summary": fit.summary,
        "bias_tests": fit.bias_tests,
        "sd_lines": fit.sd_lines,
        "bias": lambda: fit.bias(AT, simultaneous=True),
        "reference_sd": lambda: fit.precision("reference", AT),
        "recalibrated_sd": lambda: fit.precision("recalibrated", AT),
        "replicate_sd": lambda: fit.precision("new", AT, component="replicate"),
        "subject_sd": lambda: fit.precision("new", AT, component="subject"),
        "limits": lambda: fit.limits_of_agreement("recalibrated", AT),
        "mse": lambda: fit.mse("new", AT),
        "overall": lambda: fit.overall_agreement(TOLERANCE),
        "verdict": lambda: fit.verdict(TOLERANCE).table,
        "true_value": lambda: fit.true_value([22, 30]),
        "checks": lambda: fit.check().table[["p_value"]],
        "priors": lambda: fit.priors.summary() if fit.priors else pd.DataFrame(),
        "study": fit.study.summary,
        "levels": lambda: pd.DataFrame({"level": fit.levels[:3]}),
    }
    numbers = {}
    for name, call in calls.items():
        try:
            with warnings.catch_warnings(action="ignore", category=bmc.FitWarning):
                table = call().select_dtypes("number")
        except bmc.DataError:
            continue
        numbers[name] = table.to_numpy(float).ravel().tolist()
    return numbers
