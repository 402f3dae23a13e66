"""One step for each format, which changes its content in place to that of the next.

Formats 1 and 2 wrote each dataclass as ``{"object": [class name, fields]}``.
"""

from math import isfinite

from pyro_cocoiv.storage.legacy.findings import findings_and_exporter
from pyro_cocoiv.storage.legacy.plan import Z_COLUMNS, implied_plan
from pyro_cocoiv.storage.legacy.priors import retire_priors
from pyro_cocoiv.storage.legacy.study import Content, feature_count, read_small, require_size
from pyro_cocoiv.storage.legacy.terms import read_transform

_STOCK_CLASSES = ("pyro_cocoiv.model.Model", "pyro_cocoiv.guide.Guide")


def convert(content: Content, version: int) -> Content:
    """Turn the content of a fit of format 1 to 8 into that of format 9, in place, and return it.

    The archive must still be open. Each array of the result is a ``Stored`` whose shape the caller
    has yet to check, or a ``numpy.ndarray``. ``Instruments.read`` takes ``legacy_instruments``.
    Formats 1 and 2 get no digests, and instruments that hold some of their rows.

    Raises
    ------
    InputError
        If the manifest's counts are past the size limits. Damaged content may raise any error,
        which ``archive.opened`` puts down to the file.
    """
    if version not in range(1, 9):
        raise ValueError(f"{version!r} is not a format from 1 to 8")
    steps = _from_1, _from_2, _from_3, _from_4, _from_5, _from_6, _from_7, _from_8
    for step in steps[version - 1 :]:
        step(content)
    return content


def _from_1(content: Content) -> None:
    """Format 2 has the depth of f(x | z, c), which had always been two."""
    _fields(_fields(_fields(content["networks"])["spec"])["settings"])["joint_head_depth"] = 2
    content["release"] = "0.1.0"


def _from_2(content: Content) -> None:
    """Format 3 has keys of its own, and holds the findings and the exporter."""
    saved = content.copy()
    study, networks = _fields(saved["study"]), _fields(saved["networks"])
    schema, spec = _fields(study["schema"]), _fields(networks["spec"])
    design, settings = _fields(study["sample"]), _fields(spec["settings"])
    losses, epochs, sites = networks["history"]["frame"]
    content.clear()
    content["question"] = {
        "columns": {
            "covariates": list(map(_fields, schema["covariates"])),
            **{key: _fields(schema[key]) for key in ("treatment", "outcome")},
        },
        "design": _fields(study["grouping"]),
        **{key: sorted(study[key]) for key in ("instruments", "controls")},
        "candidates": [],
        "priors": {},
        "covariates": list(study["covariates"]),
        "unused": study["unused"],
    }
    content["findings"] = {
        "release": saved.get("release", "0.2.0"),
        "rows": design["rows"],
        "rows_dropped": study["rows_dropped"],
    }
    require_size(content)
    content["roles"] = saved["found"] and _roles(_fields(saved["found"]), feature_count(content))
    content["networks"] = {
        **{key: list(spec[key]) for key in ("z_features", "c_features")},
        **{key: None if saved[key] in _STOCK_CLASSES else saved[key] for key in ("model", "guide")},
        "settings": settings,
        "seed": networks["seed"],
        "device": networks["trained_on"],
        "weights": saved["weights"],
        "history": {
            "rows": _labels(epochs),
            "columns": dict(zip(sites["index"][0], read_small(losses).T.tolist(), strict=True)),
        },
    }
    content["digests"] = None
    content["rows"] = {
        "covariates": study["d"],
        "treatment": study["x"],
        "outcome": study["y"],
        "labels": _labels(study["index"]),
        "design": {key: design[key] for key in ("clusters", "weights", "absorbed")},
        "fold": networks["fold"],
        "learned": _learned(saved, design["rows"], settings["method"]),
    }
    findings, content["exporter"] = findings_and_exporter(content)
    content["findings"] |= findings


def _from_3(content: Content) -> None:
    """Format 4 has the plan, the outcome model, two-way clusters, labels and missing codes."""
    question, findings = content["question"], content["findings"]
    design, effect, dropped = question["design"], findings["effect"], findings.pop("rows_dropped")
    design["cluster"] = [] if design["cluster"] is None else [design["cluster"]]
    design["verbatim"] = True
    question |= {"left_out": [], "missing_codes": [], "complete": []}
    question["columns"]["missing"] = {}
    for column in _columns(question):
        column |= {"arms": [], "counted": False}
    fault = "no treatment or outcome" + ("" if design["weights"] is None else ", or weight zero")
    findings |= {"dropped": {fault: dropped} if dropped else {}, "units": [findings["units"]]}
    findings |= {"additions": None, "learned": None, "outcome_model": None, "notes": []}
    effect |= {"estimand": "", "varies_with": [], "pooled_f": None}
    effect["method"] = "Anderson-Rubin" if effect["weak"] else "Wald"
    if content["exporter"] is not None:
        projection = content["exporter"]["projection"]
        projection["z_columns"] = list(Z_COLUMNS) if projection.pop("uses_networks") else []
        projection["compliers"] = None
    if content["rows"] is not None:
        content["rows"]["groups"] = content["rows"]["design"]["crossed"] = None
    content |= {"plan": None, "outcome": None}


def _from_4(content: Content) -> None:
    """Format 5 has the latent split, p-values, a report's details and the given arguments."""
    content["question"]["given"] = ["covariates", "missing"]
    for column in _columns(content["question"]):
        column["spellings"] = []
    content["findings"] |= dict.fromkeys(["details", "endogeneity", "latents"])
    content["findings"]["effect"].setdefault("p_value", None)
    content["networks"] |= {"options": {}, "unmixing": None}
    content["networks"]["settings"]["split"] = "columns"


def _from_5(content: Content) -> None:
    """Format 6 has no roles, and keeps an old fit's map and plan apart from its own instruments.

    It also has several treatments, time, frequencies, the clusters' labels and more findings.
    """
    require_size(content)
    exporter, plan = content.pop("exporter"), content.pop("plan")
    latent = content["networks"]["settings"]["split"] == "latent"
    content |= {"instrument_map": None, "legacy_instruments": None, "references": []}
    if exporter:
        mapping, content["references"] = exporter["projection"], exporter["references"]
        terms = [f"terms_{k + 1}" for k in range(min(mapping["pooling"].shape[1], 5_000))]
        mapping["names"] = ["z"] if latent else [*mapping["z_columns"], *terms]
        # A fit of format 3 has no plan, even if a later release has saved it again.
        plan = None if latent else plan or implied_plan(content)
        content["legacy_instruments"] = {"map": mapping, "plan": plan}
    del content["roles"]
    question, findings, rows = content["question"], content["findings"], content["rows"]
    findings |= {"others": [], "hangs_on": None}
    if findings["learned"] is not None:
        findings["learned"] |= dict.fromkeys(["first_stage_share", "precision_share"])
    question["columns"]["treatments"] = [question["columns"].pop("treatment")]
    question["design"] |= dict.fromkeys(["time", "frequency", "unit"])
    question["doses"] = []
    if rows is not None:
        treatment = rows.pop("treatment").require(findings["rows"]).read()
        rows |= {"treatments": treatment[:, None], "cluster_labels": None}


def _from_6(content: Content) -> None:
    """Format 7 has image columns and the fitted response."""
    content |= {"images": [], "surface": None}
    for findings in (content["findings"], *content["findings"]["others"]):
        findings |= {"shape": None, "response_by": None}
    if content["rows"] is not None:
        content["rows"]["fingerprints"] = None


def _from_7(content: Content) -> None:
    """Format 8 has the model of whole tables."""
    content["table_model"] = None
    if content["rows"] is not None:
        content["rows"]["outcome_table"] = None
    if (outcome := content["outcome"]) is not None:
        # Its hidden cause was normal, and its approximation was not checked.
        outcome["model"]["attributes"]["curvature"] = 0.0
        outcome["inference"] = {"sampler": outcome["sampler"]}
        outcome["diagnostics"] = {k: outcome.pop(k) for k in ("sampler", "divergences", "widened")}
        outcome["diagnostics"] |= {"holds": True, "pareto_k": float("nan"), "spread": 0.0}


def _from_8(content: Content) -> None:
    """Format 9 has a p-value for each of the two intervals, fewer priors and exact labels.

    It also withholds rare values, and seals what only the holder of the table may read.
    """
    retire_priors(content)
    content["sealed"] = None
    if content["instrument_map"] is not None:
        content["instrument_map"]["merges"] = None
    columns = content["question"]["columns"]
    content["question"]["design"]["exact"] = []
    for column in (*columns["covariates"], *columns["treatments"], columns["outcome"]):
        if any(isinstance(level, str) for level in column["levels"]):
            column["levels"] = column["spellings"] or column["arms"] or column["levels"]
        del column["spellings"]
        column["withheld"] = []
    for findings in (content["findings"], *content["findings"]["others"]):
        effect = findings["effect"]
        interval, given = list(effect["interval"]), effect["conditional_interval"]
        effect["conditional_p_value"] = effect["p_value"]
        if not all(map(isfinite, interval)) and effect["method"] != "posterior":
            effect["p_value"] = 1.0
        elif given is not None and list(given) != interval:
            # One level's interval does not say where another's would reach zero.
            effect["p_value"] = None


def _roles(identification: Content, width: int) -> Content:
    posterior = _fields(identification["roles"])
    return {
        "terms": [
            {
                "columns": sorted(term["columns"]),
                "transform": read_transform(_transform(term["recipe"]), width),
                "linear": term["linear"],
            }
            for term in map(_fields, posterior["terms"])
        ],
        "posterior": {**posterior, "explanations": list(map(_fields, posterior["explanations"]))},
        "split": sorted(identification["split"]),
        "bend": _bend(identification["curvature"]),
    }


def _transform(saved: Content) -> Content:
    name, fields = saved["object"]
    if name == "Product":
        fields = {key: _transform(factor) for key, factor in fields.items()}
    return {name.lower(): fields}


def _bend(saved: Content | None) -> Content | None:
    if saved is None:
        return None
    fields = _fields(saved)
    return {**fields, **_fields(fields["spline"]), "runner_up": _bend(fields["runner_up"])}


def _learned(saved: Content, rows: int, method: str) -> Content:
    """Name the columns of the one matrix that held the learned instruments and controls."""
    values = saved["learned"].require(rows, range(1000) if method == "paper" else 3).read()
    names = [f"z{k}" for k in range(values.shape[1])] if method == "paper" else list(Z_COLUMNS)
    return {
        "instruments": {"names": names, "values": values[:, : len(names)]},
        "controls": {
            "names": [] if method == "paper" else ["baseline"],
            "values": values[:, len(names) :],
        },
    }


def _columns(question: Content) -> list[Content]:
    columns = question["columns"]
    return [*columns["covariates"], columns["treatment"], columns["outcome"]]


def _labels(saved: Content) -> Content:
    return dict(zip(("labels", "names"), saved["index"], strict=True))


def _fields(saved: Content) -> Content:
    return saved["object"][1]
