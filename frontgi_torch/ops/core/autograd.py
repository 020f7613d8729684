"""Autograd kernels for the native operators.

``torch.library.register_autograd`` refuses ``torch.func.grad`` and gives silent zeros in forward
mode. The kernels here work one transform level at a time, as torch's own do, so eager, scripted,
compiled and transformed calls all get the same derivatives.
"""

from collections.abc import Callable, Collection
from itertools import compress
from typing import Any, Optional

import torch
from torch import Tensor

from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.internals import below_autograd, in_forward_mode, in_transform
from frontgi_torch.ops.core.page_pool import pooled

Gradients = dict[str, Tensor]
Backward = Callable[[Any, Any, Any, Collection[str]], Gradients]
Unread = Callable[[Any, Collection[str]], Collection[str]]

# Even where backward does not read these, it asks whether they were given, and for how many rows.
_ROWS = ("x", "root", "at_target", "at_source")


def varies(*tensors: Optional[Tensor]) -> bool:
    """Whether the gradient of one of these may be asked for."""
    return any([tensor.requires_grad for tensor in tensors if tensor is not None])


def total(*terms: Optional[Tensor]) -> Tensor:
    first, *rest = (term for term in terms if term is not None)
    return sum(rest, first)


def as_constant(op: Any, call: Any) -> Any:
    """The kernel's result, without derivatives."""
    constants = [value.detach() if isinstance(value, Tensor) else value for value in call]
    with torch.no_grad(), below_autograd():
        return op(*constants)


def _hollow(tensor: Tensor) -> Tensor:
    """Keeps a tensor's row count, dtype and device, and none of its memory."""
    return tensor.new_empty((tensor.size(0), 0))


def node(
    name: str, call_of: Any, run: Callable[..., Any], backward: Backward, unread: Unread
) -> Callable[..., Any]:
    """``run`` as one node of the autograd graph, for use inside an autograd kernel."""
    fields: tuple[str, ...] = call_of._fields
    slot_of = {field: slot for slot, field in enumerate((*fields, "out"))}

    def run_forward(ctx: Any, *args: Any) -> Any:
        with below_autograd():
            if in_transform():
                with torch.enable_grad():  # a Function turns it off, but outer levels need it
                    result = run(*args)
            else:
                result = run(*args)

        values = [*args, *result] if isinstance(result, tuple) else [*args, result]
        ctx.needs = set(compress(fields, ctx.needs_input_grad))
        ctx.slots = slots = [slot for slot, value in enumerate(values) if isinstance(value, Tensor)]
        for field in unread(call_of._make(args), ctx.needs):
            value = values[slot_of[field]]
            values[slot_of[field]] = (
                _hollow(value) if field in _ROWS and value is not None else None
            )
        ctx.save_for_backward(*[values[slot] for slot in slots])
        for slot in slots:
            values[slot] = None
        ctx.constants = values
        ctx.set_materialize_grads(False)
        return result

    def run_backward(ctx: Any, *grads: Optional[Tensor]) -> tuple[Optional[Tensor], ...]:
        if all(grad is None for grad in grads):
            return (None,) * len(fields)
        values = list(ctx.constants)
        for slot, tensor in zip(ctx.slots, ctx.saved_tensors, strict=True):
            values[slot] = tensor
        call = call_of._make(values[: len(fields)])
        out, grad = (values[-1], grads[0]) if len(grads) == 1 else (values[len(fields) :], grads)
        if torch.is_grad_enabled() or in_forward_mode() or in_transform():
            return tuple(map(backward(call, out, grad, ctx.needs).get, fields))
        with below_autograd():  # spares each operator its Python kernel
            like = next(each for each in grads if each is not None)
            return tuple(map(pooled(like, backward, call, out, grad, ctx.needs).get, fields))

    methods = {
        "forward": staticmethod(run_forward),
        "backward": staticmethod(run_backward),
        **internals.FOR_COMPILED_AUTOGRAD,
    }
    function: Any = type(f"frontgi_{name}", (internals.SingleLevelFunction,), methods)

    def apply(*args: Any) -> Any:
        if not in_transform():
            return function.apply(*args)
        with internals.allow_single_level():
            return function.apply(*args)

    return apply


def kernel(
    op: Any,
    call_of: Any,
    decompose: Callable[[Any], Any],
    backward: Optional[Backward],
    unread: Unread,
    split: Callable[[Any], Any],
) -> Callable[..., Any]:
    """The kernel of ``op`` for the Autograd key. ``define`` describes the rules."""
    recorded = backward and node(call_of.__name__, call_of, op, backward, unread)

    def run(*args: Any) -> Any:
        forward_mode = in_forward_mode()
        if not (forward_mode or (torch.is_grad_enabled() and internals.any_requires_grad(*args))):
            with below_autograd():
                return op(*args)
        call = call_of(*args)
        if (result := split(call)) is not None:
            return result
        return recorded(*call) if recorded and not forward_mode else decompose(call)

    return run
