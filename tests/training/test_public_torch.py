"""torch's private names change without notice, so the source uses none of them."""

import ast
import importlib
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


INSTANCES = torch.nn.Module(), torch.distributions.Normal(0.0, 1.0), torch.optim.Optimizer
PRIVATE_ATTRIBUTES = {name for value in INSTANCES for name in dir(value) if is_private(name)}


def private_names(source):
    """Private paths under ``torch``, its raw operators, and private attributes of its classes."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                paths = [alias.name for alias in names]
            case ast.ImportFrom(module, names):
                paths = [f"{module}.{alias.name}" for alias in names]
            case ast.Attribute(_, name) | ast.FunctionDef(name) if (
                name in PRIVATE_ATTRIBUTES or name == "__torch_dispatch__"
            ):
                yield name
                continue
            case ast.Attribute():
                paths = [ast.unparse(node)]
            case _:
                continue
        for root, *rest in (path.split(".") for path in paths):
            hidden = any(map(is_private, rest)) or (root, *rest[:1]) == ("torch", "ops")
            if hidden and root in ("torch", "torchvision", "nn"):
                yield ".".join([root, *rest])


@pytest.mark.parametrize("folder", ["pyro_cocoiv", "experiments", "models", "guides"])
def test_the_source_uses_no_private_name_of_torch(folder):
    sources = {path: path.read_text() for path in (ROOT / folder).rglob("*.py")}
    uses = {path: list(private_names(text)) for path, text in sources.items() if "torch" in text}
    assert uses
    assert {path: names for path, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils._python_dispatch import TorchDispatchMode",
        "from torch.optim.adam import _fused_adam",
        "torch._C.DisableTorchFunction()",
        "'shared' in self._modules",
        "torch.ops.aten.add",
        "def __torch_dispatch__(self): ...",
    ],
)
def test_each_kind_of_private_name_is_noticed(source):
    assert list(private_names(source))


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_torch_exports_the_functional_optimisers(name):
    assert name in importlib.import_module(f"torch.optim.{name}").__all__
