"""Save trained networks, and rebuild them. Classes are recorded by name only."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.settings import require_seed
from pyro_cocoiv.storage import keys
from pyro_cocoiv.storage.classes import named_class
from pyro_cocoiv.support import archive
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.devices import resolve_device
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.pair import Pair


def dump(networks: Networks) -> dict[str, Any]:
    """The networks without their folds. The library's own model and guide are named by None."""
    spec, pairs = networks.spec, networks.pairs
    model, guide = (type(pairs[0].model), type(pairs[0].guide)) if pairs else (Model, Guide)
    return {
        "settings": keys.SETTINGS.dump(spec.settings),
        "z_features": keys.FEATURES.dump(spec.z_features),
        "c_features": keys.FEATURES.dump(spec.c_features),
        "unmixing": keys.UNMIXING.dump(spec.unmixing),
        "options": keys.OPTIONS.dump(networks.options),
        "seed": networks.seed,
        "device": networks.trained_on,
        "model": None if model is Model else model.qualified_name(),
        "guide": None if guide is Guide else guide.qualified_name(),
        "weights": [pair.state_dict() for pair in networks.pairs],
        "history": keys.HISTORY.dump(networks.history),
    }


def load(
    saved: dict[str, Any],
    schema: Schema,
    model: type[Model] | None,
    guide: type[Guide] | None,
    device: str,
) -> Networks:
    """Rebuild the networks on ``device``. Weights are read only if they fit them."""
    z, c = (keys.FEATURES.load(saved[key]) for key in ("z_features", "c_features"))
    settings, unmixing = (
        keys.SETTINGS.load(saved["settings"]),
        keys.UNMIXING.load(saved["unmixing"]),
    )
    spec = Spec(schema, settings, z, c, unmixing)
    seed, resolved = require_seed(saved["seed"]), resolve_device(device)
    options = keys.OPTIONS.load(saved["options"])
    if saved["weights"] == []:
        return replace(Networks.untrained(spec, 0, seed, model or Model), options=options)
    model, guide = (
        named_class(Model, "model", saved["model"], model),
        named_class(Guide, "guide", saved["guide"], guide),
    )
    with isolated(seed, resolved):
        pairs = [Pair(model(spec), guide(spec)) for _ in range(spec.recipe.folds(spec.settings))]
    for pair, weights in zip(pairs, saved["weights"], strict=True):
        restore(pair.to(resolved), weights, f"{model.__name__} and {guide.__name__}")
    history = keys.HISTORY.load(saved["history"])
    fold = np.empty(0, np.intp)
    return Networks(spec, pairs, fold, history, seed, saved["device"], model, options)


def restore(module: nn.Module, weights: dict[str, Any], classes: str) -> None:
    """Give ``module`` the saved weights, if they fit it. ``classes`` names it in the error."""
    wanted, found = (
        {name: tuple(value.shape) for name, value in own.items()}
        for own in (module.state_dict(), weights)
    )
    if wanted != found:
        name = min(name for name, _ in wanted.items() ^ found.items())
        raise InputError(
            f"The saved weights {name!r} do not fit {classes}. "
            "The classes have changed since the fit was saved, or the file is damaged."
        )
    module.eval().load_state_dict(archive.as_tensors(weights))
