"""The priors that earlier releases let a user set, and that the model no longer has."""

from pyro_cocoiv.storage.legacy.study import Content

_RETIRED = (
    *("strength", "independence", "plurality", "irrelevant_columns", "direct_effect"),
    *("sparse_effects", "shared_sign", "proxies", "curved_proxies", "candidate_violation"),
    *("varying_effect", "no_confounding", "mild_confounding"),
)


def retire_priors(content: Content) -> None:
    """Move them from the question to the notes, so that the findings still say what they used."""
    priors = content["question"]["priors"]
    if retired := [f"{name}={priors.pop(name)!r}" for name in _RETIRED if name in priors]:
        note = f"These findings rest on priors that this release lacks: {', '.join(retired)}."
        content["findings"]["notes"] = [*content["findings"]["notes"], note]
