"""What releases 0.1 and 0.2 worked out from a fit's rows each time, and so did not save."""

from math import inf, nan

import numpy as np
from scipy import stats

from pyro_cocoiv.storage.legacy.moments import Moments
from pyro_cocoiv.storage.legacy.regression import Controls, FirstStage
from pyro_cocoiv.storage.legacy.response import Response, bounded_table
from pyro_cocoiv.storage.legacy.study import Content, Study, feature_mask
from pyro_cocoiv.storage.legacy.verdict import Assessment, reported


def findings_and_exporter(content: Content) -> tuple[Content, Content | None]:
    """Both in the keys of format 3, for content that has its other keys.

    There is no exporter for the paper's method, or without an instrument.
    """
    study, roles, response, exporter = Study(content), content["roles"], None, None
    effect: Content = {
        **dict.fromkeys(["estimate", "std_error", "conditional_interval", "breakdown"]),
        **dict.fromkeys(["first_stage_f", "overidentification", "probability"]),
        "interval": [-inf, inf],
        "confidence_set": [[-inf, inf]],
        "instruments": [],
        "rivals": [],
        "weak": False,
    }
    if roles is None:
        values = study.d[:, feature_mask(content, study.question["controls"])]
        stage = FirstStage(Controls(study.design, values, study.x), study.learned_instruments)
        response = Response(study, stage, None)
        effect |= _unchecked(study, stage, response)
    elif roles["split"]:
        assessment = Assessment(study, content)
        effect, response = assessment.effect(), assessment.response
        exporter = _exporter(study, assessment, len(content["networks"]["weights"]))
    else:
        effect["verdict"] = "no_instrument"
        effect["reason"] = (
            "Every column that moves the treatment also seems to reach the outcome another way, or "
            "is too closely tied to the other columns to pass for an instrument."
            if roles["posterior"]["relevant"]
            else "No column that could be an instrument moves the treatment by more than chance."
        )
    findings = {
        "units": study.design.units,
        "effect": effect,
        "roles": _roles_table(study, roles),
        "comparisons": _comparisons(study, content),
        "curved": roles is not None and roles["bend"] is not None,
        "response": response and response.band(effect["interval"]),
        "spread": response and response.spread,
    }
    return findings, exporter


def _unchecked(study: Study, stage: FirstStage, response: Response) -> Content:
    """The paper's answer, which takes the learned Z on trust, and as strong."""
    slope, moments = response.slope, Moments(stage, response.y)
    t = abs(slope.value) / max(slope.std_error, 1e-300)
    return {
        **reported(study, slope, [slope.interval], slope.interval, response.spread),
        "verdict": "unchecked",
        "reason": "The published method does not check which columns are instruments.",
        "first_stage_f": moments.first_stage_f,
        "overidentification": moments.overidentification(),
        "p_value": float(2 * stats.t.sf(t, study.design.units - 1)),
    }


def _exporter(study: Study, assessment: Assessment, folds: int) -> Content:
    """The instruments' regression on the controls, and up to 4,096 training rows of each fold."""
    slopes, intercept = assessment.stage.controls.regression(assessment.stage.instruments)
    training = (np.flatnonzero((study.fold != number) | (folds == 1)) for number in range(folds))
    return {
        "projection": {
            "regressors": assessment.regressors,
            "pooling": assessment.pooling,
            "slopes": slopes,
            "intercept": intercept,
            "uses_networks": not assessment.weak,
        },
        "references": [study.d[rows[:: len(rows) // 4096 + 1]] for rows in training],
    }


def _roles_table(study: Study, roles: Content | None) -> Content:
    """A row for each covariate. These releases had no ranks or profiles, which are 0 and NaN."""
    question, count = study.question, len(study.column_names)
    probabilities, role = [nan] * count, ["unchecked"] * count
    if roles is not None:
        probabilities = roles["posterior"]["instrument_probability"].require(count).read().tolist()
        role = ["instrument" if j in roles["split"] else "control" for j in range(count)]
    for j in question["controls"]:
        role[j] = "control"
    declared = [j in question["instruments"] or j in question["controls"] for j in range(count)]
    rows = dict(
        zip(study.column_names, zip(probabilities, role, declared, strict=True), strict=True)
    )
    rows |= dict.fromkeys(question["unused"], (0.0, "unused", False))
    labels = list(question["covariates"])
    columns = {
        key: [rows[label][place] for label in labels]
        for place, key in enumerate(("instrument_probability", "role", "declared"))
    }
    columns["rank"] = [0] * len(labels)
    for key in ("first_stage_f", "implied_effect", "predictability"):
        columns[key] = [nan] * len(labels)
    return {"rows": {"labels": labels, "names": ["column"]}, "columns": columns}


def _comparisons(study: Study, content: Content) -> Content:
    """OLS without and with the covariates, and 2SLS on the split's features."""
    x, d, rows = study.x[:, None], study.d, []
    models = {"OLS, plain": (x, d[:, :0]), "OLS, adjusted": (x, d)}
    if content["roles"] and content["roles"]["split"]:
        mask = feature_mask(content, content["roles"]["split"])
        models["2SLS, linear terms"] = d[:, mask], d[:, ~mask]
    for instruments, values in models.values():
        controls = Controls(study.design, values, study.x)
        slope = FirstStage(controls, instruments).two_stage(controls.partial(study.y))
        rows.append([slope.value, *slope.interval])
    return bounded_table(np.array(rows) * study.unit, list(models), None)
