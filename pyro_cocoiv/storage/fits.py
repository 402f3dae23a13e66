"""Save and load the parts of a fit.

The file names dataclasses and their fields. Renaming one, or changing a network's weights,
needs a new ``archive.VERSION`` and a migration; a committed file in the tests guards this.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.curvature import Curvature
from pyro_cocoiv.estimators.splines import Spline
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.identification import Identification
from pyro_cocoiv.linalg import Array
from pyro_cocoiv.model import Model
from pyro_cocoiv.program import Program
from pyro_cocoiv.roles.posterior import Explanation, RolePosterior
from pyro_cocoiv.roles.terms import Linear, Polynomial, Product, Term
from pyro_cocoiv.sample import Sample
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.spec import Spec
from pyro_cocoiv.storage import archive
from pyro_cocoiv.storage.files import FilePath
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.ensemble import Pair
from pyro_cocoiv.training.isolation import isolated, resolve_device

_DATA = (Column, Grouping, Sample, Schema, Study)
_ROLES = (Curvature, Explanation, Identification, RolePosterior, Spline)
_TERMS = (Linear, Polynomial, Product, Term)
_NETWORKS = (Networks, Settings, Spec)

Kind = TypeVar("Kind", bound=Program)


def save(
    path: FilePath, study: Study, found: Identification | None, networks: Networks, learned: Array
) -> None:
    """Write the data, the roles and the weights. Classes are recorded by name only."""
    content = {
        "study": study,
        "found": found,
        "learned": learned,
        "networks": replace(networks, pairs=()),
        "weights": [pair.state_dict() for pair in networks.pairs],
        "model": networks.pairs[0].model.qualified_name(),
        "guide": networks.pairs[0].guide.qualified_name(),
    }
    archive.write(path, "fit", content)


def load(
    path: FilePath, model: type[Model] | None, guide: type[Guide] | None, device: str
) -> tuple[Study, Identification | None, Networks, Array]:
    """Read a fit's parts, and rebuild its networks on ``device``."""
    content = archive.read(path, "fit", (*_DATA, *_ROLES, *_TERMS, *_NETWORKS))
    model = _choose(Model, content["model"], model)
    guide = _choose(Guide, content["guide"], guide)
    networks, resolved = content["networks"], resolve_device(device)
    with isolated(networks.seed, resolved):
        pairs = [Pair(model(networks.spec), guide(networks.spec)) for _ in content["weights"]]
    for pair, weights in zip(pairs, content["weights"], strict=True):
        try:
            pair.to(resolved).eval().load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"The classes have changed since {path} was saved. {error}") from error
    return content["study"], content["found"], replace(networks, pairs=pairs), content["learned"]


def _choose(base: type[Kind], name: str, given: type[Kind] | None) -> type[Kind]:
    """The class that the file names. Importing it on the file's word would run code."""
    argument = base.__name__.lower()
    if given is not None:
        if given.__name__ != name.rpartition(".")[2]:
            raise InputError(f"The fit was made with the {argument} {name}, not {given.__name__}.")
        return given
    matches = [cls for cls in _family(base) if cls.qualified_name() == name]
    if not matches:
        raise InputError(f"The fit needs the class {name}. Import it, or pass it as {argument}=.")
    return matches[-1]


def _family(base: type[Kind]) -> Iterator[type[Kind]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
