"""``define`` turns an operator's rules into dispatcher kernels. The schema gives all the rest."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import autograd, internals
from frontgi_torch.ops.core.autograd import Backward, Unread
from frontgi_torch.ops.core.casts import cast
from frontgi_torch.ops.core.interrupts import INTERRUPTIBLE
from frontgi_torch.ops.core.library import REGISTRY, call_type, native
from frontgi_torch.ops.core.native_calls import wrap_kernel
from frontgi_torch.ops.core.page_pool import pooled

Rule = Callable[[Any], Any]

# Under ROCm, torch has no CUDA, but calls its GPUs by that name.
_DEVICES_WITHOUT_KERNELS = ("XPU", "XLA", "HPU", "Lazy", *["CUDA"] * (torch.version.cuda is None))

#: By operator, for tests and for checking a device.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def define(
    name: str,
    *,
    fake: Rule,
    decompose: Optional[Rule],
    differentiable: bool = True,
    backward: Optional[Backward] = None,
    unread: Unread = lambda call, needs: ("out",),
    split: Rule = lambda call: None,
    autocast: Collection[str] = (),
    waits_for_host: bool = False,
) -> None:
    """Completes a native operator. Each rule gets a ``call``: the arguments by name, with defaults.

    Args:
        name: the operator's name in the ``frontgi`` namespace.
        fake: gives empty results of the right shapes and dtypes.
        decompose: the operator in standard torch operators. It serves ONNX, forward mode, devices
            without a kernel, and the derivatives of an operator that has no ``backward``.
            Without one, such a device copies to the CPU, and ONNX export is refused.
        differentiable: false if every result is of integers.
        backward: ``backward(call, out, grad, needs)`` gives the gradients named in ``needs``.
        unread: ``unread(call, needs)`` names the tensors that ``backward`` does not read, which are
            then not kept. ``"out"`` is the first result.
        split: where derivatives are recorded, it may compute the result from other operators.
        autocast: the arguments that autocast casts, as it would for a linear layer.
        waits_for_host: its CUDA kernel does, so the compiler must leave it out of CUDA graphs.
    """
    op, call_of = getattr(native, name).default, call_type(name)

    def by_position(rule: Rule) -> Callable[..., Any]:
        # The dispatcher drops trailing arguments that equal their defaults.
        return lambda *args: rule(call_of(*args))

    standard = by_position(decompose or partial(_run_on_cpu, op))
    if decompose:
        DECOMPOSITIONS[name] = standard
    torch.library.register_fake(op, by_position(fake), lib=REGISTRY)
    torch.library.register_vmap(op, partial(_map_samples, op), lib=REGISTRY)
    for device in _DEVICES_WITHOUT_KERNELS:
        REGISTRY.impl(name, standard, device)
    if torch.version.cuda or name in INTERRUPTIBLE:
        wrap_kernel(op, standard)
    if waits_for_host:
        internals.add_tag(op, torch.Tag.cudagraph_unsafe)
    _decompose_for_onnx(op, standard)
    if differentiable:
        assert decompose is not None
        kernel = autograd.kernel(op, call_of, decompose, backward, unread, split)
        REGISTRY.impl(name, kernel, "Autograd")
    if autocast:
        for device in ("cpu", "cuda"):
            kernel = by_position(partial(_run_cast, op, autocast, device))
            REGISTRY.impl(name, kernel, f"Autocast{device.upper()}")


def _run_on_cpu(op: Any, call: Any) -> Any:
    if torch.onnx.is_in_onnx_export():
        raise NotImplementedError(f"{op.name()} has no form in ONNX: call it outside the model")
    out = op(*(value.cpu() if isinstance(value, Tensor) else value for value in call))
    device = call[0].device
    return out.to(device) if isinstance(out, Tensor) else tuple(part.to(device) for part in out)


def _map_samples(op: Any, info: Any, axes: tuple[Optional[int], ...], *args: Any) -> Any:
    def sample(index: int) -> Any:
        return op(
            *(a if d is None else a.select(d, index) for a, d in zip(args, axes, strict=True))
        )

    results = [sample(index) for index in range(info.batch_size)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    stacked = tuple(torch.stack(parts) for parts in zip(*results, strict=True))
    return stacked, (0,) * len(stacked)


def _run_cast(op: Any, matrices: Collection[str], device: str, call: Any) -> Tensor:
    def is_cast(matrix: Optional[Tensor]) -> bool:
        return matrix is not None and matrix.is_floating_point() and matrix.dtype != torch.float64

    dtype = torch.get_autocast_dtype(device)
    given = {name: getattr(call, name) for name in matrices}
    narrowed = {
        name: pooled(each, cast, each, dtype) for name, each in given.items() if is_cast(each)
    }
    with torch.autocast(device, enabled=False):
        return op(*call._replace(**narrowed))


def _decompose_for_onnx(op: Any, standard: Callable[..., Any]) -> None:
    """One exporter functionalises the program and the other traces it, so eager calls pay nothing."""
    record = torch.library.get_kernel(op, internals.dispatch_key("Tracer"))

    def trace(keys: Any, *args: Any) -> Any:
        if torch.onnx.is_in_onnx_export():
            return standard(*args)
        return record.call_boxed(keys, *call_type(op.overloadpacket.__name__)(*args))

    REGISTRY.impl(op, trace, "Tracer", with_keyset=True)

    def functionalise(mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not torch.onnx.is_in_onnx_export():
            return mode.__torch_dispatch__(func, types, args, kwargs)
        with mode:
            return standard(*args)

    torch.library.register_torch_dispatch(
        op, internals.FunctionalTensorMode, functionalise, lib=REGISTRY
    )


for _name in INTERRUPTIBLE:
    if _name.startswith("_"):  # a private operator has no rules
        wrap_kernel(getattr(native, _name).default)
