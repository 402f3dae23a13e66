"""The call that repeats a run, with only the arguments that the user gave."""

from collections.abc import Mapping

from pyro_cocoiv.data.question import Question


def call(function: str, arguments: Mapping[str, str], *leading: str) -> str:
    """Python's text for a call. ``arguments`` are text already."""
    parts = [*leading, *(f"{name}={value}" for name, value in arguments.items())]
    if len(line := f"{function}({', '.join(parts)})") <= 60:
        return line
    return f"{function}(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def question_arguments(question: Question) -> dict[str, str]:
    """The arguments of ``fit`` or ``screen`` that ask this question."""
    grouping, schema = question.grouping, question.schema
    arguments = {
        "treatment": schema.targets[:-1] if len(schema.treatments) > 1 else schema.treatment.name,
        "outcome": schema.outcome.name,
        "covariates": list(question.covariates) if "covariates" in question.given else None,
        **{
            role: list(question.names(getattr(question, role))) or None
            for role in ("instruments", "controls", "candidates")
        },
        "priors": question.priors if question.priors.changes else None,
        "cluster": list(grouping.cluster) or None,
        "weights": grouping.weights,
        "absorb": list(grouping.absorb) or None,
        "time": grouping.time,
        "frequency": grouping.frequency,
        "counts": [column.name for column in schema.covariates if column.counted] or None,
        "images": list(question.names(schema.images)) or None,
        "missing": dict(schema.missing) or None if "missing" in question.given else None,
    }
    return {name: repr(value) for name, value in arguments.items() if value is not None}
