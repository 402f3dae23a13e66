"""Find a class that a file names."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.images.program import ImageProgram
from pyro_cocoiv.nn.program import Program
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.simulation.program import TableModel

Chosen = TypeVar("Chosen", bound=Program | ImageProgram | Outcome | TableModel)


def named_class(
    base: type[Chosen], argument: str, name: str | None, given: type[Chosen] | None
) -> type[Chosen]:
    """The class that the file names. Importing it on the file's word would run code."""
    name = name or base.qualified_name()
    if given is not None:
        if given.__name__ != name.rpartition(".")[2]:
            raise InputError(f"The fit was made with the {argument} {name}, not {given.__name__}.")
        return given
    matches = [cls for cls in _family(base) if cls.qualified_name() == name]
    if not matches:
        raise InputError(f"The fit needs the class {name}. Import it, or pass it as {argument}=.")
    return matches[-1]


def _family(base: Any) -> Iterator[Any]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
