"""Small hard cases that reach every CUDA kernel, each checked against the CPU operators.

``with on_device():`` sends our operators to the kernels under test. The emulation runs these cases
in CI, and run as a program they are what compute-sanitizer watches on a GPU.
"""

import contextlib
from functools import partial

import torch
from device_agreement import assert_same, on_gpu, with_gradients
from device_point_cases import POINT_CASES
from support import FLOATS, csr_edges, messy_edges, star_edges

import frontgi_torch
from frontgi_torch import Graph, functional, ops
from frontgi_torch.functional.attention import Attention, attend
from frontgi_torch.ops import Dense
from frontgi_torch.ops.core.library import native


def hubs_and_mess(nodes=400):
    """Hubs side by side, of lengths either side of a task, and of few parts."""
    hubs = [
        torch.stack([torch.randint(nodes, (degree,)), torch.full((degree,), 5 + row)])
        for row, degree in enumerate([59, 65, 130, 1210, 301])
    ]
    return torch.cat([star_edges(nodes - 1), messy_edges(nodes), *hubs], 1)


def conversion(on_device):
    messy = messy_edges(300, 200)
    for edge_index in (
        messy,
        messy.int(),
        messy[:, messy[1].argsort()],
        messy[:, :0],
        messy[:, :1],
    ):
        assert_same(on_device, lambda: Graph.from_edge_index(edge_index, (300, 205)))
    for count in (3000, 40_000):  # either side of what one block of threads takes
        many = messy_edges(70_000 if count > 3000 else 900, 600, count)
        assert_same(on_device, lambda: Graph.from_edge_index(many))
    assert_same(
        on_device, lambda: ops.build_csr(messy, torch.ones(200), torch.ones(300), True, False)
    )


def aggregation(on_device):
    edge_index = hubs_and_mess()
    for dtype, width in zip(FLOATS * 2, [1, 2, 8, 5, 132, 7, 3, 24], strict=True):
        x, root = torch.randn(2, 400, width, dtype=dtype)
        scales = {name: torch.rand(400) for name in ("source_scale", "target_scale", "loop_weight")}
        for reduce in ("sum", "mean", "max", "min"):
            edges = csr_edges(
                edge_index,
                400,
                reduce=reduce,
                edge_weight=torch.randn(edge_index.size(1)),
                **scales,
            )
            arguments = (
                x,
                edges._replace(rowptr=edges.rowptr.long(), col=edges.col.long()),
                root,
                torch.randn(400),
                torch.randn(width),
                "relu",
            )
            assert_same(on_device, lambda: ops.aggregate(*arguments))
    dense = torch.randint(60, (2, 3000))
    for x in (
        torch.randn(60, 256),
        torch.randn(60, 9)[:, 1:],
        torch.randn(1, 4).expand(60, 4),
        torch.randn(60, 0),
    ):
        assert_same(on_device, lambda: frontgi_torch.aggregate(x, dense, "mean"))


def common_sums(on_device):
    """Each combination of options that is compiled separately, on graphs with each size of task."""
    ones = {"source_scale": torch.rand(400), "loop_weight": torch.rand(400)}
    for count, dtype, width in [(100, FLOATS[0], 12), (2000, FLOATS[2], 47), (9000, FLOATS[3], 8)]:
        edge_index = torch.cat(
            [star_edges(399)[:, : 400 + count], messy_edges(400, edges=count)], 1
        )
        x, weight = torch.randn(400, width, dtype=dtype), torch.rand(edge_index.size(1))
        for fields in ({}, {"reduce": "mean"}, ones):
            for edge_weight in (None, weight):

                def summed():
                    edges = csr_edges(edge_index, 400, edge_weight=edge_weight, **fields)
                    return ops.aggregate(x, edges)

                assert_same(on_device, summed)


def epilogues(on_device):
    shapes = [(1, 1), (70, 5), (300, 36), (5000, 20), (40, 2100), (33, 130), (200, 64)]
    seed = torch.tensor(12345)
    for index, (activation, shape) in enumerate(zip(ops.ACTIVATIONS, shapes, strict=True)):
        for turn, norm in enumerate(("none", "fixed", "batch", "layer")):
            dtype = FLOATS[(index + turn) % 4]
            x, residual = torch.randn(2, *shape, dtype=dtype)
            mean, variance, weight, bias = torch.rand(4, shape[1], dtype=dtype) + 0.5
            moments = (mean, variance) if norm == "fixed" else (None, None)

            def layer(x, residual, *affine):
                terms = affine or (None, None)
                options = (1e-3, activation, 0.3, turn % 2 * 0.4, seed)
                return native.epilogue(x, *moments, norm, *terms, *options, residual)[0]

            affine = () if norm == "none" else (weight, bias)
            assert_same(on_device, with_gradients(layer, x, residual, *affine), 256)
    far = torch.randn(5000, 8) + 1e4
    far[0] = 0  # an outlier, about which the sums must not be taken in float32
    assert_same(on_device, lambda: ops.epilogue(far, ops.Norm("batch"), "none", 0, None), 256)


def ties_and_nan(on_device):
    edges = csr_edges(hubs_and_mess(), 400, reduce="max")
    x = torch.tensor([0, 1, -torch.inf, torch.nan])[
        torch.multinomial(torch.tensor([9.0, 9, 9, 0.1]), 400 * 4, True)
    ].view(400, 4)
    assert_same(on_device, lambda: native.pick_winners(x, *edges[:7], None), 1)


def derivatives(on_device):
    edge_index = hubs_and_mess(200)
    for reduce, width in [("sum", 8), ("max", 5), ("mean", 40), ("min", 12)]:

        def layer(x, edge_weight, weight, bias, reduce=reduce):
            edges = functional.gcn_edges(
                Graph.from_edge_index(edge_index, transpose=False), edge_weight, reduce=reduce
            )
            return functional.gcn(x, edges, Dense(weight, bias, "relu"))

        inputs = (
            torch.randn(200, width),
            torch.rand(edge_index.size(1)),
            torch.randn(width, width),
            torch.randn(width),
        )
        assert_same(on_device, with_gradients(layer, *inputs), 256)


def normalisation(on_device):
    edges = csr_edges(hubs_and_mess(), 400)
    for loops in ("keep", "add", "as_stored"):
        for weight in (None, torch.rand(len(edges.col))):
            assert_same(
                on_device,
                lambda: ops.gcn_norm(edges.rowptr, edges.col, weight, loops, 2.0, torch.float32),
            )


@contextlib.contextmanager
def tf32():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


def layers_of(on_device, shapes, roundings=64):
    edge_index = hubs_and_mess(330)
    for dtype, reduce, inputs, hidden, outputs in shapes:
        x, root = torch.randn(2, 330, inputs, dtype=dtype) / 8
        weight, root_weight = torch.randn(2, hidden, inputs, dtype=dtype)
        second = (
            Dense(torch.randn(hidden, outputs, dtype=dtype).t(), torch.randn(outputs))
            if outputs
            else None
        )
        first = Dense(weight, torch.randn(hidden), "relu")
        arguments = (
            x,
            csr_edges(edge_index, 330, reduce=reduce),
            first,
            root,
            torch.tensor([1.5]),
            root_weight,
            second,
        )
        assert_same(on_device, lambda: ops.aggregate_update(*arguments), roundings)


def fusion(on_device):
    shapes = [
        (torch.bfloat16, "mean", 16, 33, 20),
        (torch.float16, "sum", 8, 8, 8),
        (torch.bfloat16, "mean", 128, 40, 0),
        (torch.float16, "mean", 40, 128, 0),
    ]
    layers_of(on_device, shapes)
    with tf32():
        shapes = [(torch.float32, "mean", 36, 64, 7), (torch.float32, "sum", 4, 5, 0)]
        layers_of(on_device, shapes, 2**13)
        x, dense = torch.randn(400, 16), Dense(torch.randn(16, 16).t())
        for edge_index in (hubs_and_mess(), messy_edges(400)):

            def layer():
                edges = functional.gcn_edges(Graph.from_edge_index(edge_index, 400))
                return ops.aggregate_update(x, edges, dense)

            assert_same(on_device, layer, 2**13)


def wide_layers(on_device):
    shapes = [
        (torch.float32, "sum", 150, 131, 0),
        (torch.float64, "max", 50, 130, 9),
        (torch.bfloat16, "mean", 165, 9, 260),
        (torch.float16, "mean", 3, 5, 0),
        (torch.float16, "min", 8, 8, 8),
    ]
    layers_of(on_device, shapes)


def long_sums(on_device):
    """In 16 bits, such a sum would stop growing."""
    for dtype in FLOATS[2:]:
        x, weight = torch.ones(3000, 2, dtype=dtype), torch.ones(3, 3000, dtype=dtype)
        assert_same(on_device, lambda: native.weight_gradient(x, x), 0)
        assert_same(on_device, lambda: ops.update(x.t(), Dense(weight)), 0)


def nan_behind_relu(on_device):
    for dtype in FLOATS:
        x, weight = torch.randn(40, 8, dtype=dtype), torch.randn(5, 8, dtype=dtype)
        x[3, 2], x[9, 7] = torch.nan, torch.inf
        assert_same(on_device, lambda: ops.update(x, Dense(weight, None, "relu")))


def bad_graph(use, field, position, value):
    good = csr_edges(star_edges(399), 400)
    bad = getattr(good, field)
    bad = (bad if abs(value) < 2**31 and position != 3 else bad.long()).index_fill(
        0, torch.tensor([position]), value
    )
    x = torch.ones(400, 8)
    return partial(USES[use], x, good._replace(**{field: bad}))


USES = {
    "sum": ops.aggregate,
    "fused": lambda x, edges: ops.aggregate_update(x.half(), edges, Dense(x[:4].half())),
    "dot": lambda x, edges: native.edge_dot(x, x, edges.rowptr, edges.col, None, False),
    "norm": lambda x, edges: ops.gcn_norm(edges.rowptr, edges.col, None, "add", 1.0, x.dtype),
    "transpose": lambda x, edges: ops.transpose_csr(edges.rowptr, edges.col, x, True),
}

#: Each fails an assertion, after which a real GPU is of no more use to the process.
BAD_GRAPHS = {
    f"{field} {use} {position} {value}": bad_graph(use, field, position, value)
    for use in USES
    for field, position, value in [
        ("col", 3, 400),
        ("col", 500, -1),
        ("col", 500, 2**32),
        ("rowptr", 200, 10**6),
        ("rowptr", 0, 1),
        ("rowptr", 400, 797),
    ]
} | {
    f"{end} edge_index": partial(frontgi_torch.aggregate, torch.ones(3, 1), torch.tensor(pair))
    for end, pair in [("col", [[3], [0]]), ("target", [[0], [-1]])]
}


def attention(on_device):
    edge_index = hubs_and_mess(150)
    kinds, shapes = (
        ["additive", "gated", "dot"] * 2,
        [(2, 4), (3, 8), (1, 5), (2, 16), (2, 3), (1, 132)],
    )
    dtypes = [
        torch.float32,
        torch.float64,
        torch.float32,
        torch.bfloat16,
        torch.float16,
        torch.float32,
    ]
    for kind, (heads, channels), dtype in zip(kinds, shapes, dtypes, strict=True):
        edges, loops, width = csr_edges(edge_index, 150), kind != "dot", heads * channels

        def layer(query, key, vectors, attr, weight):
            scoring = Attention(kind, heads, loops, 0.2, list(vectors), attr, weight)
            return attend(scoring, edges, query, key, key, vectors[0])[0]

        slots = len(edges.col) + 150 * loops
        sizes = [(150, width), (150, width), (3, width), (slots, 2), (width, 2)]
        run = with_gradients(layer, *(torch.randn(size, dtype=dtype) / 2 for size in sizes))
        assert_same(on_device, run, 512)


def messages(on_device):
    edges = csr_edges(hubs_and_mess(150), 150)
    count, dtypes = len(edges.col), [*FLOATS, torch.float32, torch.float64, torch.float32]
    order, scale = torch.randperm(count), torch.rand(count)
    for index, (activation, dtype) in enumerate(zip(ops.ACTIVATIONS, dtypes, strict=True)):

        def layer(x, edge):
            message = ops.Message(edge, order, index % 3 == 0, None, None, activation, 0.3, scale)
            shift = x[: len(edges.rowptr) - 1].sin() if index in (1, 4) else None
            return ops.reduce_messages(x, edges, message, index in (1, 4, 5), shift)

        width = [8, 3, 16][index % 3]
        inputs = torch.randn(150, width, dtype=dtype), torch.randn(count, width, dtype=dtype)
        assert_same(on_device, with_gradients(layer, *inputs), 256)

    def projected(x, attr, weight):
        return ops.reduce_messages(
            x, edges, ops.Message(None, None, False, attr, weight, "relu"), False
        )

    inputs = torch.randn(150, 8), torch.randn(count, 3), torch.randn(3, 8)
    assert_same(on_device, with_gradients(projected, *inputs), 256)


CASES = [
    conversion,
    aggregation,
    common_sums,
    epilogues,
    ties_and_nan,
    derivatives,
    normalisation,
    fusion,
    wide_layers,
    long_sums,
    nan_behind_relu,
    attention,
    messages,
    *POINT_CASES,
]


if __name__ == "__main__":
    for case in CASES:
        torch.manual_seed(0)
        case(on_gpu)
        print(case.__name__, "agrees with the CPU")
