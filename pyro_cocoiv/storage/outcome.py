"""Save an outcome model's draws. The model is its class's name and its attributes."""

from typing import Any

from pyro_cocoiv.outcomes.posterior import OutcomeDraws
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.storage.classes import named_class
from pyro_cocoiv.storage.codecs import NUMBER, SMALL_ARRAY, TEXT, WHOLE, Codec, one_of, record

SITES = Codec(
    dict, lambda saved: {TEXT.load(k): SMALL_ARRAY.load(v) for k, v in dict(saved).items()}
)


def program(given: type[Outcome] | None) -> Codec:
    """An outcome model. Its constructor is not run."""

    def rebuilt(saved: Any) -> Outcome:
        model = object.__new__(
            named_class(Outcome, "outcome_model", TEXT.load(saved["class"]), given)
        )
        vars(model).update(saved["attributes"])
        return model

    return Codec(lambda own: {"class": own.qualified_name(), "attributes": vars(own)}, rebuilt)


def outcome_draws(given: type[Outcome] | None) -> Codec:
    """The draws, with their model."""
    return record(
        OutcomeDraws,
        model=program(given),
        latents=SITES,
        derived=SITES,
        sampler=one_of("laplace", "nuts"),
        widened=NUMBER,
        divergences=WHOLE,
    )
