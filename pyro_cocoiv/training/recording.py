"""What a CUDA graph does for a card, on the CPU: run a function once, then repeat its kernels.

Half of a small step goes on Pyro's handlers, ``vmap``, autograd and making views. A recording
skips all that, and gives the same bits.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Output = TypeVar("Output")

# A recording keeps every intermediate tensor. Past this size the kernels are the cost anyway.
_MAX_BYTES = 2**29
_ARITHMETIC = {getattr(torch.ops.aten, name): name for name in ("add", "sub", "mul", "div")}


class Recording(Generic[Output]):
    """``function``, for whatever the ``inputs`` hold later.

    Its Python code runs only once, so it may depend on nothing else that changes. Every repeat
    writes to the same tensors, those of ``result`` among them. A function that turns a tensor into
    a Python number, as torch's anomaly detection does, is simply run again. So is a very large one.
    """

    def __init__(self, function: Callable[[], Output], inputs: Iterable[Tensor]) -> None:
        with _Recorder() as recorder:
            self.result = function()
        self._function = None if recorder.repeatable else function
        self._kernels = [call.bound() for call in _varying(recorder.calls, inputs)]

    def repeat(self) -> Output:
        """The result for the inputs as they are now, with new random numbers."""
        if self._function is not None:
            return self._function()
        with torch.inference_mode():
            for kernel in self._kernels:
                kernel()
        return self.result


class _Call(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: tuple[Tensor, ...]

    def bound(self) -> Callable[[], object]:
        """The same call, made to write where it wrote before."""
        operator, arguments, options, results = self
        if operator._schema.is_mutable:
            return partial(operator, *arguments, **options)
        if (name := _ARITHMETIC.get(operator.overloadpacket)) and results[0].is_floating_point():
            # Converting a Python number costs more than the arithmetic does.
            first, second = (_as_tensor(own, results[0]) for own in arguments)
            return partial(getattr(torch, name), first, second, **options, out=results[0])
        if (writer := _writing_overload(operator)) is None:
            (result,) = results
            return lambda: result.copy_(operator(*arguments, **options))
        places = (own.name for own in writer._schema.arguments if own.is_out)
        return partial(writer.op, *arguments, **options, **dict(zip(places, results, strict=True)))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.repeatable, self._bytes = True, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing is being compiled, and the guard against it takes seconds to import.
        return False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        if torch.Tag.data_dependent_output in operator.tags or self._bytes > _MAX_BYTES:
            self.repeatable, self.calls = False, []
        if self.repeatable and not _only_views(operator):
            results = result if isinstance(result, tuple) else (result,)
            self.calls.append(_Call(operator, _aliases(args), kwargs or {}, _aliases(results)))
            self._bytes += sum(own.nbytes for own in results if isinstance(own, Tensor))
        return result


def _varying(calls: list[_Call], inputs: Iterable[Tensor]) -> Iterator[_Call]:
    """The calls that can give something new. What is changed in place must be made afresh too."""
    overwritten = [call.results for call in calls if call.operator._schema.is_mutable]
    changing = _memory([*inputs, *overwritten])
    for call in calls:
        random = torch.Tag.nondeterministic_seeded in call.operator.tags
        if random or not changing.isdisjoint(_memory([call.arguments, call.results])):
            changing |= _memory(call.results)
            yield call


def _memory(value: Any) -> set[int]:
    if isinstance(value, Tensor):
        return {value.untyped_storage().data_ptr()} if value.numel() else set()
    return set().union(*map(_memory, value)) if isinstance(value, tuple | list) else set()


def _aliases(value: Any) -> Any:
    """The same memory, in tensors whose shapes no later call can change."""
    if isinstance(value, Tensor):
        return value.detach()
    return type(value)(map(_aliases, value)) if isinstance(value, tuple | list) else value


def _as_tensor(value: Any, result: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else result.new_tensor(value)


@cache
def _only_views(operator: Any) -> bool:
    reshapes = operator is torch.ops.aten._unsafe_view.default
    return reshapes or operator.is_view or torch.Tag.inplace_view in operator.tags


@cache
def _writing_overload(operator: Any) -> Any:
    """The form of an operator that takes ``out=``, or None."""

    def inputs(form: Any) -> list[str]:
        return [f"{own.type} {own.name}" for own in form._schema.arguments if not own.is_out]

    packet = operator.overloadpacket
    forms = (getattr(packet, name) for name in packet.overloads())
    writers = (form for form in forms if any(own.is_out for own in form._schema.arguments))
    return next((form for form in writers if inputs(form) == inputs(operator)), None)
