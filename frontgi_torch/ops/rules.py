"""Turns an operator's rules (shapes, derivatives, autocast) into dispatcher kernels.

``torch.library.register_autograd`` refuses ``torch.func.grad`` and gives silent zeros in forward
mode. The kernel here works one transform level at a time, as torch's own operators do, so eager,
scripted, compiled and transformed calls all get the same derivatives. It is the only module that
touches torch's private names.
"""

from itertools import compress
from typing import Any, Callable, Collection, Optional

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from frontgi_torch.ops.library import HAS_CUDA_KERNELS, REGISTRY, native, refuse_cuda

Gradients = dict[str, Tensor]

_in_transform = torch._C._are_functorch_transforms_active


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_eager(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor, and nothing is tracing or transforming the program."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or type(tensor) is not Tensor
        or _in_transform()
        or tensor.layout != torch.strided
        or torch._C._autograd._top_saved_tensors_default_hooks(False)  # as under checkpointing
        or in_forward_mode()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
    )


def varies(*tensors: Optional[Tensor]) -> bool:
    """Whether a derivative with respect to one of these may be asked for."""
    forward = in_forward_mode()
    return any([forward or tensor.requires_grad for tensor in tensors if tensor is not None])


def _is_recorded(args: tuple[Any, ...]) -> bool:
    return in_forward_mode() or (torch.is_grad_enabled() and torch._C._any_requires_grad(*args))


def total(*terms: Optional[Tensor]) -> Tensor:
    first, *rest = (term for term in terms if term is not None)
    return sum(rest, first)


def hollow(tensor: Tensor) -> Tensor:
    """Keeps a tensor's row count, dtype and device, and none of its memory."""
    return tensor.new_empty((tensor.size(0), 0))


def register_shapes(name: str, fake: Callable[..., Any]) -> None:
    """Registers the fake, and a ``vmap`` rule that runs the operator on each sample."""
    op = getattr(native, name).default
    torch.library.register_fake(op, fake, lib=REGISTRY)
    if torch.version.cuda and not HAS_CUDA_KERNELS:
        REGISTRY.impl(name, refuse_cuda, "CUDA")

    def map_samples(info: Any, axes: tuple[Optional[int], ...], *args: Any) -> Any:
        def sample(index: int) -> Any:
            return op(
                *(a if d is None else a.select(d, index) for a, d in zip(args, axes, strict=True))
            )

        results = [sample(index) for index in range(info.batch_size)]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        stacked = tuple(torch.stack(parts) for parts in zip(*results, strict=True))
        return stacked, (0,) * len(stacked)

    torch.library.register_vmap(op, map_samples, lib=REGISTRY)


def register_derivatives(
    name: str,
    call_type: Any,
    backward: Callable[[Any, Any, Any, Collection[str]], Gradients],
    jvp: Optional[Callable[[Any, Any, Any], Any]],
    unread: Callable[[Any, Collection[str]], Collection[str]],
    decompose: Callable[[Any], Optional[Tensor]] = lambda call: None,
) -> None:
    """Makes an operator differentiable. Each rule gets the arguments as a ``call_type``.

    ``backward(call, out, grad, needs)`` gives the gradients of the arguments named in ``needs``.
    ``jvp(call, out, tangent)`` gives the output's tangent; a constant argument's is None.
    ``unread(call, needs)`` names the matrices that backward need not keep; ``"out"`` is the
    first output.
    ``decompose(call)`` may compute the result from other differentiable operators instead.
    """
    op = getattr(native, name).default
    fields: tuple[str, ...] = call_type._fields
    slot_of = {name: slot for slot, name in enumerate((*fields, "out"))}

    def restore(ctx: Any) -> tuple[Any, Any]:
        values = list(ctx.constants)
        for slot, tensor in zip(ctx.slots, ctx.saved_tensors, strict=True):
            values[slot] = tensor
        outputs = values[len(fields) :]
        return call_type._make(values[: len(fields)]), outputs[0] if len(outputs) == 1 else outputs

    def run_forward(ctx: Any, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            if _in_transform():
                # A Function's forward turns off both modes, which the outer levels still need.
                with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                    result = op(*args)
            else:
                result = op(*args)

        values = [*args, *result] if isinstance(result, tuple) else [*args, result]
        ctx.needs = set(compress(fields, ctx.needs_input_grad))
        slots = [slot for slot, value in enumerate(values) if isinstance(value, Tensor)]
        if in_forward_mode():
            ctx.save_for_forward(*[values[slot] for slot in slots])
        for name in unread(call_type._make(args), ctx.needs):
            slot = slot_of[name]
            values[slot] = (
                None if slot >= len(fields) or values[slot] is None else hollow(values[slot])
            )
        ctx.slots = slots
        ctx.save_for_backward(*[values[slot] for slot in slots])
        for slot in slots:
            values[slot] = None
        ctx.constants = values
        ctx.set_materialize_grads(False)
        return result

    def run_backward(ctx: Any, *grads: Optional[Tensor]) -> tuple[Optional[Tensor], ...]:
        if all(grad is None for grad in grads):
            return (None,) * len(fields)
        arguments = (*restore(ctx), grads[0] if len(grads) == 1 else grads, ctx.needs)
        if torch.is_grad_enabled() or in_forward_mode() or _in_transform():
            return tuple(map(backward(*arguments).get, fields))
        with torch._C._AutoDispatchBelowAutograd():  # spares each operator its Python kernel
            return tuple(map(backward(*arguments).get, fields))

    def run_jvp(ctx: Any, *tangents: Optional[Tensor]) -> Any:
        assert jvp is not None, f"{name} must decompose in forward mode"
        # Forward mode is off inside a jvp, yet an outer level has to see through this one.
        call, out = restore(ctx)
        with forward_ad._set_fwd_grad_enabled(True):
            call = call_type._make(
                forward_ad.unpack_dual(a).primal if isinstance(a, Tensor) else a for a in call
            )
            return jvp(call, out, call_type._make(tangents))

    methods = {"forward": run_forward, "backward": run_backward, "jvp": run_jvp}
    function: Any = type(
        f"frontgi_{name}",
        (_SingleLevelFunction,),
        {key: staticmethod(f) for key, f in methods.items()},
    )

    def autograd_kernel(*args: Any) -> Any:
        if not _is_recorded(args):
            with torch._C._AutoDispatchBelowAutograd():
                return op(*args)
        result = decompose(call_type._make(args))
        if result is not None:
            return result
        with enable_single_level_autograd_function():
            return function.apply(*args)

    REGISTRY.impl(name, autograd_kernel, "Autograd")


def register_decomposition(
    name: str, call_type: Any, attach: Callable[[Any, Tensor], Tensor]
) -> None:
    """Makes an operator differentiable by ``attach(call, value)``, which is given its constant value."""
    op = getattr(native, name).default

    def autograd_kernel(*args: Any) -> Tensor:
        if not _is_recorded(args):
            with torch._C._AutoDispatchBelowAutograd():
                return op(*args)
        constants = [argument.detach() for argument in args]
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            value = op(*constants)
        return attach(call_type._make(args), value)

    REGISTRY.impl(name, autograd_kernel, "Autograd")


def register_autocast(name: str, call_type: Any, matrices: Collection[str]) -> None:
    """Under autocast, casts the named arguments as ``torch.nn.functional.linear`` would."""
    op = getattr(native, name).default
    slots = [call_type._fields.index(matrix) for matrix in matrices]

    def kernel_for(device: str) -> Callable[..., Tensor]:
        def kernel(*args: Any) -> Tensor:
            cast = list(args)
            for slot in slots:
                matrix = args[slot]
                if (
                    matrix is not None
                    and matrix.is_floating_point()
                    and matrix.dtype != torch.float64
                ):
                    cast[slot] = matrix.to(torch.get_autocast_dtype(device))
            with torch.autocast(device, enabled=False):
                return op(*cast)

        return kernel

    REGISTRY.impl(name, kernel_for("cpu"), "AutocastCPU")
    REGISTRY.impl(name, kernel_for("cuda"), "AutocastCUDA")
