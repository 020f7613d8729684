"""What the random cases share: their draws, and the comparison of a layer with its peer."""

import random
from collections import Counter

import torch
from support import FLOATS
from torch import nn
from torch.overrides import TorchFunctionMode

from benchmarks.measure import switched

#: How much of each layer's case was compared, so that leaving cases out cannot go unnoticed.
COMPARED = Counter()


def coin(chance=0.5):
    return random.random() < chance


def size(most):
    """Small sizes are the likeliest, and every size up to ``most`` occurs."""
    return int((most + 1) ** random.random())


def dressed(tensor):
    """The same values with other strides, or at an odd address."""
    kind = random.randrange(6)
    if kind == 0 and tensor.dim() == 2:
        return tensor.T.contiguous().T
    if kind == 1:
        return tensor.repeat_interleave(2, -1)[..., ::2]
    if kind == 2:
        return torch.nn.functional.pad(tensor, (1, 2))[..., 1:-2]
    return tensor


def random_edges(sources, targets):
    count = random.choice([0, size(8 * targets), size(8 * targets), size(40 * targets)])
    count = random.randrange(4000, 9000) if coin(0.02) else min(count, 3000)
    target = (
        (torch.rand(count) ** random.choice([1, 4, 200]) * targets).long().clamp(max=targets - 1)
    )
    edge_index = torch.stack([torch.randint(sources, (count,)), target])
    return edge_index[:, edge_index[random.randrange(2)].argsort()] if coin(0.3) else edge_index


def mlp(inputs, outputs):
    hidden = size(40)
    middle = [nn.BatchNorm1d(hidden)] * coin() + [random.choice([nn.ReLU, nn.Tanh])()]
    rest = [*middle, nn.Linear(hidden, outputs)]
    return (
        nn.Sequential(nn.Linear(inputs, hidden), *rest) if coin(0.7) else nn.Linear(inputs, outputs)
    )


def twins(make, *libraries):
    """The peer's layer and ours, from the same random choices."""
    state, layers = random.getstate(), []
    for library in libraries:
        random.setstate(state)
        layers.append(make(library).eval())
    layers[1].load_state_dict(layers[0].state_dict())
    return layers


class Kinks(TorchFunctionMode):
    """Watches the peer's pass in float64, for what decides how closely another precision can follow.

    ``largest`` is the largest feature on the way, and ``closest`` the least distance of any ReLU's
    input from 0, as a share of the largest such input.
    """

    largest, closest = 0, 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name == "relu" and args[0].any():
            sizes = args[0].detach().abs()
            self.closest = min(self.closest, float(sizes[sizes > 0].min() / sizes.max()))
        if name == "tanh" and args[0].numel():
            self.largest = max(self.largest, float(args[0].detach().abs().max()))
        return function(*args, **kwargs or {})


def roundings_allowed(dtype, edge_index, hops):
    """In units of the dtype's epsilon times the largest value, since sums cancel.

    A 16-bit type accumulates in float32, and so rounds only where a step stores its result: half a
    unit each time, for at most eight steps. The wider types also round within their sums. Those over
    a node's edges may repeat one term, whose errors then add up instead of cancelling, at each hop.
    """
    if dtype.itemsize == 2:
        return 8 * 0.5
    return 64 + hops * max(int(ends.bincount(minlength=1).max()) for ends in edge_index) / 4


def compare(theirs, ours, their_call, our_call, inputs, edge_index, picks_winners):
    """Ours runs in a random dtype, and the peer in float64 on the same rounded numbers."""
    dtype = random.choice([*FLOATS, torch.float32, torch.float64])
    inputs = [tensor.to(dtype) for tensor in inputs]
    # A near tie between rounded messages may fall either way, and the gradient follows it.
    training = coin(0.8) and (dtype == torch.float64 or not picks_winners)

    def results(layer, call, tensors, turn=1):
        leaves = [tensor.requires_grad_(training) for tensor in tensors]
        with torch.set_grad_enabled(training):
            out = call(layer, *leaves)
        if not training:
            return [out]
        outer = (torch.arange(out.numel()).double() ** turn).sin().view(out.shape).to(dtype).to(out)
        leaves += layer.parameters()
        return [out, *torch.autograd.grad(out, leaves, outer, materialize_grads=True)]

    # On more threads, which of a node's duplicate loops PyG keeps is a race.
    with switched(threads=1), Kinks() as kinks:
        theirs = theirs.to(dtype).double()
        expected = results(theirs, their_call, [t.double().clone() for t in inputs])
    sizes = [largest(wanted) for wanted in expected]
    if dtype == torch.float16 and not (max(sizes) < 300 and (sizes[0] > 1e-2 or sizes[0] == 0)):
        COMPARED["nothing, as float16's range may not do"] += 1
        return
    actual = results(ours.to(dtype), our_call, [dressed(tensor.clone()) for tensor in inputs])
    assert actual[0].dtype == dtype
    if training and kinks.closest < 8 * torch.finfo(dtype).eps:
        COMPARED["only the output, as an input of a ReLU is at its kink"] += 1
        actual, expected = actual[:1], expected[:1]
    else:
        COMPARED[f"gradients in {8 * dtype.itemsize} bits" if training else "inference"] += 1

    hops = max(1, getattr(theirs, "K", 1), getattr(theirs, "_k", 1))  # PyG's name, and DGL's
    unit = roundings_allowed(dtype, edge_index, hops) * torch.finfo(dtype).eps
    terms = [0] * len(expected)
    for index, (mine, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert mine.shape == wanted.shape
        error, scale = largest(mine - wanted), max(1, kinks.largest, sizes[index])
        if error > unit * scale and not any(terms):
            terms = sizes_of_terms(lambda *given: results(theirs, their_call, *given), inputs)
        scale = max(scale, terms[index])
        assert error <= unit * scale, (
            f"result {index} is off by {error / unit / scale:.2f} tolerances"
        )


def largest(tensor):
    return float(tensor.detach().abs().max()) if tensor.numel() else 0.0


def sizes_of_terms(results, inputs):
    """A result that nearly cancels is rounded as its terms are. Other signs show how large those are."""
    with switched(threads=1):
        found = [results([t.double().clone() for t in inputs], turn) for turn in (2, 3, 5)]
    return [max(map(largest, same)) for same in zip(*found, strict=True)]
