"""``python -m frontgi_torch --check``: the main operators on every device, against standard torch.

A small job reaches all the operators. Each call that it makes is repeated on the CPU with the
operator's decomposition. The three operators that have none are compared with their CPU kernels.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from types import MethodType
from typing import Any

import torch
from torch import Tensor

import frontgi_torch
from frontgi_torch import Graph, functional, ops
from frontgi_torch.functional.attention import Attention, attend
from frontgi_torch.ops import Dense, Norm
from frontgi_torch.ops.core import cuda, internals
from frontgi_torch.ops.core.rules import DECOMPOSITIONS

NODES = 700
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def _disagreement(actual: Tensor, expected: Tensor) -> str:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return (
            f"gave {actual.dtype} {list(actual.shape)} for {expected.dtype} {list(expected.shape)}"
        )
    if not actual.is_floating_point():
        return "" if torch.equal(actual, expected) else "gave other indices"
    if actual.numel() == 0:
        return ""
    # Sums cancel, so an error counts against the largest value.
    is_tf32 = actual.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    precision = torch.finfo(torch.float16 if is_tf32 else actual.dtype)
    roundings = 4 if precision.bits == 16 else 2048
    limit = roundings * precision.eps * max(float(expected.nan_to_num(0, 0, 0).abs().max()), 1e-3)
    if torch.allclose(actual.double(), expected.double(), 0, limit, equal_nan=True):
        return ""
    return f"is off by {float((actual - expected).abs().max()):.1e} in {actual.dtype}"


@contextlib.contextmanager
def comparing() -> Iterator[dict[str, set[str]]]:
    """Yields, by the name of each operator that is called, the ways in which it was wrong."""
    faults: dict[str, set[str]] = defaultdict(set)

    def compare(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        if op.namespace == "frontgi" and not name.startswith("_"):
            on_cpu = [value.cpu() if isinstance(value, Tensor) else value for value in args]
            with torch.device("cpu"):
                expected = DECOMPOSITIONS.get(name, op)(*on_cpu)
            pairs = (
                [(result, expected)]
                if isinstance(result, Tensor)
                else zip(result, expected, strict=True)
            )
            faults[name] |= {_disagreement(ours.cpu(), theirs) for ours, theirs in pairs} - {""}
        return result

    mode = internals.DispatchMode()
    mode.__torch_dispatch__ = MethodType(compare, mode)
    with mode:
        yield faults


def _run_layers(dtype: torch.dtype, width: int) -> None:
    def leaf(*shape: int) -> Tensor:
        return (torch.randn(shape) / shape[-1] ** 0.5).to(dtype).requires_grad_()

    # Short rows, a long one, and a hub that a GPU cuts into chunks.
    target = torch.cat(
        [torch.randint(NODES, (1500,)), torch.full((400,), 3), torch.full((8500,), 5)]
    )
    edge_index = torch.stack([torch.randint_like(target, NODES), target])
    graph, count = Graph.from_edge_index(edge_index, NODES), len(target)
    edges = functional.plain_edges(graph)
    x, dense = leaf(NODES, width), Dense(leaf(width, width), leaf(width), "relu")
    weights = torch.rand(count, requires_grad=True)
    heads = 1 + (width % 2 == 0)
    results = [
        functional.gcn(x, functional.gcn_edges(graph, weights, dtype=dtype), dense),
        functional.sage(x, edges._replace(reduce="mean"), dense, leaf(width, width)),
        functional.gin(x / 64, edges, [dense, dense], torch.ones(1)),
        functional.aggregate(x, graph, "max", weights),
        functional.epilogue(x, Norm("batch", leaf(width), leaf(width)), "gelu"),
        ops.reduce_messages(x, edges, ops.Message(leaf(count, width), activation="silu"), False),
    ]
    gated = Attention("gated", heads, False, 0.2, [leaf(width)], leaf(count, 2), leaf(width, 2))
    results.append(attend(gated, edges, x, x, x)[0])
    for result in results:
        result.backward(torch.randn_like(result) / 16)


def _run_point_clouds(dtype: torch.dtype) -> None:
    x, batch = torch.randn(300, 3, dtype=dtype, requires_grad=True), torch.arange(300) // 170
    for method in ("pca", "brute"):
        index, distance = ops.select_knn(x, 9, batch=batch, method=method)
        ops.gravnet_reduce(x, index, distance / 10).sum().backward()
    beta, objects = torch.rand(300, dtype=dtype), torch.randint(-1, 9, (300,))
    torch.stack(frontgi_torch.condensation_loss(beta, x, objects, batch)).sum().backward()
    x = x.detach()
    frontgi_torch.radius_graph(x, 0.5, batch)
    frontgi_torch.fps(x, batch, 0.1, False)
    frontgi_torch.condense(beta, x, batch)
    frontgi_torch.periodic_radius_graph(x, 0.4, 2 * torch.eye(3, dtype=dtype))


def check(device: torch.device) -> dict[str, set[str]]:
    """The faults of each operator on one device."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    torch.manual_seed(0)
    with device, comparing() as faults:
        for dtype, width in zip(FLOATS * 2, [64, 6, 16, 5, 7, 5, 3, 16], strict=True):
            _run_layers(dtype, width)
        for dtype in FLOATS[:2]:
            _run_point_clouds(dtype)
        if device.type == "cuda":
            # Enough queries to fill a GPU, so that a product filters their candidates.
            ops.select_knn(torch.randn(300, 16), 9, queries=torch.randn(16_000, 16), method="brute")
            try:
                matmul.fp32_precision = "tf32"
                _run_layers(torch.float32, 32)
            finally:
                matmul.fp32_precision = before
    return faults


def check_every_device() -> bool:
    """Prints a line for each device and for each fault, and says whether all is well."""
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    is_well = True
    for device in [torch.device("cpu"), *gpus]:
        if device.type == "cuda" and (why := cuda.why_no_kernels(device.index)):
            print(f"{device!s:<17}not checked, because {why}")
            is_well = False
            continue
        faults = check(device)
        wrong = {name: ways for name, ways in faults.items() if ways}
        print(f"{device!s:<17}{len(faults) - len(wrong)} of {len(faults)} operators are right")
        for name, ways in wrong.items():
            print(f"    {name} {'; '.join(sorted(ways))}")
        is_well &= not wrong
    return is_well
