"""Save the networks of the image columns, and rebuild them. Classes are recorded by name only."""

from dataclasses import replace
from typing import Any, cast

import torch

from pyro_cocoiv.data.limits import MAX_FEATURES
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.images.guide import ImageGuide
from pyro_cocoiv.images.model import ImageModel
from pyro_cocoiv.model import Model
from pyro_cocoiv.storage import keys
from pyro_cocoiv.storage.classes import named_class
from pyro_cocoiv.storage.networks import restore
from pyro_cocoiv.training.devices import resolve_device
from pyro_cocoiv.training.image_coder import ImageNetworks
from pyro_cocoiv.training.isolation import isolated


def dump(schema: Schema) -> list[dict[str, Any]]:
    """An entry for each image column. The library's own model and guide are named by None."""
    return [_dump(cast(ImageNetworks, coder)) for coder in schema.coders.values()]


def load(
    saved: list[dict[str, Any]],
    schema: Schema,
    model: type[Model] | None,
    guide: type[Guide] | None,
    device: str,
) -> Schema:
    """The schema with its image columns' networks, rebuilt on ``device``."""
    columns = list(schema.covariates)
    image_model = None if model is None else model.image_model
    image_guide = None if guide is None else guide.image_guide
    for position, entry in zip(schema.images, saved, strict=True):
        coder = _load(
            entry,
            named_class(ImageModel, "model", entry["model"], image_model),
            named_class(ImageGuide, "guide", entry["guide"], image_guide),
            resolve_device(device),
        )
        columns[position] = replace(columns[position], coder=coder)
    return replace(schema, covariates=tuple(columns))


def _dump(networks: ImageNetworks) -> dict[str, Any]:
    model, guide = networks.models[0], networks.guides[0]
    return {
        "spec": keys.IMAGE_SPEC.dump(guide.spec),
        "encoding": keys.IMAGE_ENCODING.dump(networks),
        "model": None if type(model) is ImageModel else model.qualified_name(),
        "guide": None if type(guide) is ImageGuide else guide.qualified_name(),
        "model_weights": [own.state_dict() for own in networks.models],
        "guide_weights": [own.state_dict() for own in networks.guides],
    }


def _load(
    saved: dict[str, Any], model: type[ImageModel], guide: type[ImageGuide], device: torch.device
) -> ImageNetworks:
    spec, encoding = (
        keys.IMAGE_SPEC.load(saved["spec"]),
        keys.IMAGE_ENCODING.load(saved["encoding"]),
    )
    widths = spec.treatments, spec.instruments, spec.controls, spec.code_dim
    if max(spec.height, spec.width) > guide.resolution or max(widths) > 2 * MAX_FEATURES:
        raise ValueError(f"{spec} is past the limits")

    def rebuilt(program: Any, weights: dict[str, Any]) -> Any:
        with isolated(0, device):
            module = program(spec).to(device)
        restore(module, weights, program.__name__)
        return module

    models = [rebuilt(model, weights) for weights in saved["model_weights"]]
    guides = [rebuilt(guide, weights) for weights in saved["guide_weights"]]
    if not len(models) == len(guides) == len(encoding["alignment"].maps) > 0:
        raise ValueError("an image's networks and maps are for different folds")
    return ImageNetworks(models, guides, **encoding)
