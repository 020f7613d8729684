"""Compares what the CUDA kernels give with what the CPU's do."""

import torch
from support import assert_near
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def assert_same(on_device, function, roundings=64):
    """Integers must be equal. With no roundings allowed, so must floats."""
    expected = tree_leaves(function())
    with on_device():
        actual = tree_leaves(function())
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == theirs.dtype
        if ours.is_floating_point() and roundings:
            assert_near(ours, theirs, roundings)
        else:
            assert torch.equal(ours, theirs)


def with_gradients(function, *inputs):
    def run():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        out = function(*leaves)
        return out, torch.autograd.grad(
            out, leaves, torch.linspace(-1, 1, out.numel()).view_as(out).to(out.dtype)
        )

    return run


class on_gpu(TorchDispatchMode):
    """Runs each of our operators on the GPU."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "frontgi":
            return op(*args, **(kwargs or {}))
        result = op(*tree_map_only(torch.Tensor, torch.Tensor.cuda, args))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)
