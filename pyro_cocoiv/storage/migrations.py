"""One step for each earlier format, from its content to that of the next.

Formats 1 and 2 wrote each dataclass as ``{"object": [class name, fields]}``. The names here are
theirs, and must not follow the package's.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.files.archive import Stored
from pyro_cocoiv.methods import Exporter, Served
from pyro_cocoiv.storage.codecs import SMALL_ARRAY
from pyro_cocoiv.storage.old_findings import as_reported
from pyro_cocoiv.storage.old_tests import old_plan
from pyro_cocoiv.training.sampling import reference_rows

Content = dict[str, Any]

_STOCK_CLASSES = ("pyro_cocoiv.model.Model", "pyro_cocoiv.guide.Guide")


def upgraded(content: Content, version: int) -> Content:
    """The content in the newest format."""
    for step in (_from_1, _from_2, _from_3, _from_4)[version - 1 :]:
        content = step(content)
    return content


def completed(served: Served, content: Content) -> tuple[Findings, Served]:
    """The findings and the exporter, which formats 1 and 2 worked out from the rows each time."""
    analysis = served.analysis
    assert analysis is not None
    posterior = content["roles"] and content["roles"]["posterior"]
    findings = as_reported(analysis, posterior, content["findings"]["release"])
    if isinstance(analysis, Checked) and analysis.found.split:
        study, found = analysis.study, analysis.found
        plan = old_plan(study, found, findings.effect.weak)
        analysis = Checked(study, found, analysis.learned, analysis.seed, plan)
        exporter = Exporter(
            analysis.instruments.projection, reference_rows(served.networks, study.d)
        )
        served = replace(served, analysis=analysis, exporter=exporter)
    return findings, served


def _from_1(content: Content) -> Content:
    """Format 2 added the depth of f(x | z, c), which had always been two."""
    _fields(_fields(_fields(content["networks"])["spec"])["settings"])["joint_head_depth"] = 2
    return {**content, "release": "0.1.0"}


def _from_2(content: Content) -> Content:
    """Format 3 has keys of its own, and keeps what has a value for each row apart."""
    study, networks = _fields(content["study"]), _fields(content["networks"])
    schema, spec = _fields(study["schema"]), _fields(networks["spec"])
    design, settings = _fields(study["sample"]), _fields(spec["settings"])
    values, epochs, losses = networks["history"]["frame"]
    learned = content["learned"]
    if settings["method"] == "paper":
        instruments, controls = [f"z{number}" for number in range(learned.shape[1])], []
    else:
        instruments, controls = ["z_prediction", "z_contrast"], ["baseline"]
    return {
        "question": {
            **{key: study[key] for key in ("instruments", "controls", "covariates", "unused")},
            "columns": {
                "covariates": list(map(_fields, schema["covariates"])),
                **{key: _fields(schema[key]) for key in ("treatment", "outcome")},
            },
            "candidates": [],
            "priors": {},
            "design": _fields(study["grouping"]),
        },
        "findings": {
            "release": content.get("release", "0.2.0"),
            "rows": design["rows"],
            "rows_dropped": study["rows_dropped"],
        },
        "roles": content["found"] and _roles(_fields(content["found"])),
        "networks": {
            **{key: spec[key] for key in ("z_features", "c_features")},
            **{k: None if content[k] in _STOCK_CLASSES else content[k] for k in ("model", "guide")},
            "settings": settings,
            "seed": networks["seed"],
            "device": networks["trained_on"],
            "weights": content["weights"],
            "history": {
                "rows": _labels(epochs),
                "columns": dict(
                    zip(losses["index"][0], SMALL_ARRAY.load(values).T.tolist(), strict=True)
                ),
            },
        },
        "exporter": None,
        "rows": {
            "covariates": study["d"],
            "treatment": study["x"],
            "outcome": study["y"],
            "labels": _labels(study["index"]),
            "design": design,
            "fold": networks["fold"],
            "learned": {
                "instruments": _columns(learned, instruments, 0),
                "controls": _columns(learned, controls, len(instruments)),
            },
        },
    }


def _from_3(content: Content) -> Content:
    """Format 4 has the plan, the outcome model, two-way clusters, labels and missing codes."""
    question, findings = content["question"], content["findings"]
    design, count = question["design"], findings["rows_dropped"]
    design |= {
        "cluster": [] if design["cluster"] is None else [design["cluster"]],
        "verbatim": True,
    }
    question |= {"left_out": [], "missing_codes": [], "complete": []}
    columns = question["columns"]
    columns["missing"] = {}
    for column in (*columns["covariates"], columns["treatment"], columns["outcome"]):
        column |= {"arms": [], "counted": False}
    fault = "no treatment or outcome" + ("" if design["weights"] is None else ", or weight zero")
    findings |= {"dropped": {fault: count} if count else {}, "additions": None, "learned": None}
    findings |= {"outcome_model": None, "notes": []}
    if "effect" in findings:
        method = "Anderson-Rubin" if findings["effect"]["weak"] else "Wald"
        findings["effect"] |= {
            "estimand": "",
            "varies_with": [],
            "pooled_f": None,
            "method": method,
        }
        findings["units"] = [findings["units"]]
    if content["exporter"] is not None:
        projection = content["exporter"]["projection"]
        z_columns = ["z_prediction", "z_contrast"] if projection["uses_networks"] else []
        projection |= {"compliers": None, "z_columns": z_columns}
    if content["rows"] is not None:
        content["rows"]["groups"] = content["rows"]["design"]["crossed"] = None
    # The plan needs the rows, so ``old_plan`` makes it when they are there.
    return {**content, "plan": None, "outcome": None}


def _from_4(content: Content) -> Content:
    """Format 5 has the latent split, p-values, a report's details and the given arguments."""
    content["question"]["given"] = ["covariates", "missing"]
    columns = content["question"]["columns"]
    for column in (*columns["covariates"], columns["treatment"], columns["outcome"]):
        column["spellings"] = []
    content["networks"]["options"] = {}
    content["findings"] |= dict.fromkeys(["details", "endogeneity", "latents"])
    if "effect" in content["findings"]:
        content["findings"]["effect"]["p_value"] = None
    content["networks"]["settings"]["split"] = "columns"
    content["networks"]["unmixing"] = None
    if content["roles"] is not None:
        content["roles"]["unmixing"] = None
    return content


def _roles(found: Content) -> Content:
    posterior = _fields(found["roles"])
    return {
        "terms": [
            {**own, "transform": _transform(own["recipe"])}
            for own in map(_fields, posterior["terms"])
        ],
        "posterior": {
            **posterior,
            "explanations": list(map(_fields, posterior["explanations"])),
            # The findings that ``completed`` works out have these.
            "verdict": "ambiguous",
            "reason": "",
        },
        "split": found["split"],
        "bend": _bend(found["curvature"]),
    }


def _transform(saved: Content) -> Content:
    name, fields = saved["object"]
    if name == "Product":
        fields = {key: _transform(part) for key, part in fields.items()}
    return {name.lower(): fields}


def _bend(saved: Content | None) -> Content | None:
    if saved is None:
        return None
    fields = _fields(saved)
    return {**fields, "spline": _fields(fields["spline"]), "runner_up": _bend(fields["runner_up"])}


@dataclass(frozen=True)
class _Slice:
    """Some columns of a stored matrix, which is still read only after its shape is checked."""

    matrix: Stored
    columns: slice

    def require(self, *shape: int | range) -> "_Slice":
        self.matrix.require(*shape)
        return self

    def read(self) -> np.ndarray:
        return self.matrix.read()[:, self.columns]


def _columns(matrix: Stored, names: list[str], start: int) -> Content:
    return {"names": names, "values": _Slice(matrix, slice(start, start + len(names)))}


def _labels(saved: Content) -> Content:
    return dict(zip(("labels", "names"), saved["index"], strict=True))


def _fields(saved: Content) -> Content:
    return saved["object"][1]
