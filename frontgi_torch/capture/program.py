"""Runs a captured graph. It does not decide whether a call may be captured.

Large inputs run the graph's calls from Python, each with its own autograd node, since the host's time
does not count there. Small ones run as one native call for each direction, under one node.
"""

import weakref
from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor, fx, nn

from frontgi_torch.capture import internals
from frontgi_torch.capture.lowering import Lowered, NotLowered, lower
from frontgi_torch.capture.passes.nodes import value_of, was_changed
from frontgi_torch.ops.core import internals as torchs

#: The largest size of any axis at which a program is native, on the CPU and on a GPU.
MOST_NATIVE = {False: 1 << 15, True: 1 << 18}


class _Draws:
    """The state of the generators at the start of a call."""

    def __init__(self, gpus: list[int]) -> None:
        self.cpu, self.gpus = torch.get_rng_state(), {i: torch.cuda.get_rng_state(i) for i in gpus}

    def restore(self) -> None:
        torch.set_rng_state(self.cpu)
        for index, state in self.gpus.items():
            torch.cuda.set_rng_state(state, index)


class ProgramError(Exception):
    """An operator has raised, perhaps in other words or with another type than in an eager call."""

    def __init__(self, error: Exception, draws: _Draws) -> None:
        super().__init__(str(error).strip().rpartition("\n")[2])
        self.draws = draws

    def repeat(self, module: nn.Module, eagerly: Callable[[], Any]) -> Any:
        """Gives the eager call's own error. The model's Python has not run yet, but its norms may have."""
        self.__cause__ = self.__context__ = self.__traceback__ = None  # they hold its tensors
        self.draws.restore()
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
        try:
            return eagerly()
        except Exception:
            for buffer, once_changed in buffers:
                buffer.data.copy_(once_changed)
            raise


def is_count(node: fx.Node) -> bool:
    """Whether it is a batch norm's count, the one input that a call may change and yet be repeated."""
    is_read = any(
        not str(getattr(user.target, "__module__", "")).startswith("frontgi_torch")
        for user in node.users
        if user.users
    )
    return (value_of(node).dim(), value_of(node).dtype) == (0, torch.int64) and not is_read


class Program:
    def __init__(self, module: fx.GraphModule, layers: list[Any], ran: list[Any]) -> None:
        self.module, self._ran = module, ran
        nodes = module.graph.find_nodes(op="placeholder")
        values = [value_of(node) for node in nodes]
        self._gpus = sorted({v.get_device() for v in values if isinstance(v, Tensor) and v.is_cuda})
        self._sizes = [at for at, value in enumerate(values) if not isinstance(value, Tensor)]
        self._most = MOST_NATIVE[bool(self._gpus)]
        self._can_repeat = all(map(is_count, filter(was_changed, nodes)))

        rewritten = {key for node in module.graph.nodes for key in node.meta.get("rewrites", ())}
        self._own_layers = [
            (weakref.ref(layer), id(layer) in rewritten)
            for layer in layers
            if layer._frontgi.is_own_layer
        ]
        self.lowered: Optional[Lowered] = None
        self._why_python, self._was_native = "its inputs are large", False
        if all(internals.hint(values[at]) <= self._most for at in self._sizes):
            try:
                if not self._can_repeat:
                    raise NotLowered("it changes one of its inputs")
                self.lowered = lower(module)
            except NotLowered as error:
                self._why_python = str(error)

    def status(self) -> str:
        if self.lowered is not None and self._was_native:
            return f"captured, and runs as one native program of {self.lowered.operators} operators"
        return f"captured, and runs its operators from Python, because {self._why_python}"

    def __call__(self, *inputs: Any) -> Any:
        self._ran[0], lowered = self, self.lowered
        draws, has_gradients = _Draws(self._gpus), torch.is_grad_enabled()
        self._was_native = lowered is not None and (
            max([inputs[at] for at in self._sizes], default=0) <= self._most
        )
        try:
            if lowered is None or not self._was_native:
                outputs = self.module.forward(*inputs)
            elif lowered.backward is None:
                outputs = lowered.outputs_among(
                    lowered.run(lowered.forward, lowered.prepare(*inputs))
                )
            else:
                outputs = _apply(self, lowered, draws, *lowered.prepare(*inputs))
        except Exception as error:
            torch.set_grad_enabled(has_gradients)  # a graph has no `with` to restore it
            if not self._can_repeat:
                raise
            raise ProgramError(error, draws) from error
        for reference, is_rewritten in self._own_layers:
            if (layer := reference()) is not None:
                layer._frontgi.guard.was_rewritten = is_rewritten
        return outputs

    def stay_in_python(self) -> None:
        self.lowered, self._why_python = None, "its backward is differentiated or transformed"


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, program: Program, lowered: Lowered, draws: _Draws, *inputs: Any) -> Any:
        results = lowered.run(lowered.forward, inputs)
        outputs, ctx.sizes = lowered.outputs_among(results), results[lowered.sizes_from :]
        ctx.save_for_backward(*results[lowered.outputs : lowered.sizes_from])
        ctx.mark_non_differentiable(*[outputs[at] for at in lowered.constants])
        ctx.set_materialize_grads(False)
        ctx.program, ctx.lowered = program, lowered
        # Not saved tensors, since the user may change those that backward does not read.
        ctx.call = inputs, draws, torchs.versions_of(inputs, lowered.variables)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        lowered, saved = ctx.lowered, ctx.saved_tensors
        grad = grads[lowered.result]
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        if _is_first_derivative(grad):
            found = lowered.run(lowered.backward, (*saved, *ctx.sizes, grad.contiguous()))
        else:
            ctx.program.stay_in_python()
            found = _from_python(lowered, grad, *ctx.call)
        if not internals.keeps_graph():
            ctx.call = None
        return None, None, None, *found


# The method of Function looks at each input for the sake of transforms, under which no program runs.
_apply = super(torch.autograd.Function, _Node).apply


def _is_first_derivative(grad: Tensor) -> bool:
    return type(grad) is Tensor and not (
        torch.is_grad_enabled()
        or grad.layout != torch.strided
        or torchs.in_transform()
        or torchs.in_forward_mode()
        or torchs.is_legacy_batched(grad)
    )


def _from_python(lowered: Lowered, grad: Tensor, inputs: Any, draws: _Draws, versions: Any) -> Any:
    """Runs the forward pass again with a node for each call, and takes the gradients from that."""
    if versions != torchs.versions_of(inputs, lowered.variables):
        raise RuntimeError(
            "an input of a captured model was modified by an inplace operation before its second "
            "derivative was taken; convert the model with capture=False"
        )
    builds_graph, now = torch.is_grad_enabled(), _Draws([*draws.gpus])
    with torch.enable_grad(), lowered.autocast():
        # Through views, a tensor that is given twice gets a gradient for each. A norm changes copies.
        own = [
            each if not isinstance(each, Tensor)
            else each.view_as(each) if each.requires_grad
            else each.clone() if each.dim() <= 1 else each
            for each in inputs
        ]  # fmt: skip
        try:
            draws.restore()
            out = lowered.body.forward(*own)[lowered.result]
        finally:
            now.restore()
    leaves = [each for each in own if isinstance(each, Tensor) and each.requires_grad]
    found = iter(torch.autograd.grad(out, leaves, grad, True, builds_graph, allow_unused=True))
    return [next(found) if getattr(each, "requires_grad", False) else None for each in own]
