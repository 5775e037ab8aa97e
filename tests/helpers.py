import numpy as np

import bayes_methcomp as bmc


def read_long(frame, **options):
    columns = {
        "subject": "subject",
        "method": "method",
        "value": "value",
        "reference": "reference",
        "new": "new",
    }
    return bmc.read_study(frame, **columns | options)


def shuffled_and_relabelled(study, **options):
    frame = study.to_frame().sample(frac=1, random_state=0)
    return read_long(frame.assign(subject="p" + frame["subject"].str[::-1] + "."), **options)


def rescaled(study, reference, new):
    return study.with_values(reference=study.reference.value * reference, new=study.new.value * new)


def covers(table, truth):
    return bool(np.all((table["lower"] <= truth) & (truth <= table["upper"])))
