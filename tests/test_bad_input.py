"""Bad input raises an error that names its cause, by every road into the operators."""

from functools import partial

import pytest
import torch
from support import csr_edges, messy_edges

import frontgi_torch
from frontgi_torch import Graph, functional, ops
from frontgi_torch.nn import GCNConv, GINConv, SAGEConv, SGConv
from frontgi_torch.ops import Dense
from frontgi_torch.ops.core.library import native

LAYERS = {
    "gcn": lambda: GCNConv(3, 3),
    "sage": lambda: SAGEConv(3, 3),
    "gin": lambda: GINConv(torch.nn.Linear(3, 3)),
    "sgc": lambda: SGConv(3, 3),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("index", [5, 2, -1, 2**32, -(2**32), -(2**63)])
def test_an_index_out_of_range(make, index):
    x = torch.ones(2, 3)
    with pytest.raises(IndexError, match=f"edge 1 has source index {index},"):
        make()(x, torch.tensor([[0, index], [1, 0]]))
    with pytest.raises(ValueError, match=f"edge 1 has target index {index},"):
        make()(x, torch.tensor([[0, 1], [1, index]]))


@pytest.mark.cpu_only
def test_the_first_bad_edge_of_many_is_named_through_torchscript():
    edge_index = messy_edges(1000, edges=300_000).int()
    edge_index[0, [200_000, 250_000]] = 1000
    with pytest.raises(RuntimeError, match="edge 200000 has source index 1000"):
        torch.jit.script(GCNConv(3, 3))(torch.ones(1000, 3), edge_index)


BAD_CSR = {
    "decreases": ([0, 2, 1, 3], [0, 1, 2], ValueError, r"rowptr\[2\] is 1"),
    "overruns": ([0, 9, 9, 3], [0, 1, 2], ValueError, r"rowptr\[1\] is 9"),
    "ends early": ([0, 1, 2, 2], [0, 1, 2], ValueError, r"rowptr\[3\] is 2"),
    "starts late": ([1, 1, 2, 3], [0, 1, 2], ValueError, r"rowptr\[0\] is 1"),
    "negative": ([0, -(2**31), 2, 3], [0, 1, 2], ValueError, r"rowptr\[1\] is -2147483648"),
    "large source": ([0, 1, 2, 3], [0, 3, 2], IndexError, "edge 1 has source index 3"),
    "negative source": ([0, 1, 2, 3], [0, 1, -1], IndexError, "edge 2 has source index -1"),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize(("rowptr", "col", "error", "text"), BAD_CSR.values(), ids=BAD_CSR)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_bad_csr(rowptr, col, error, text, dtype):
    x, edges = (
        torch.ones(3, 2),
        ops.Edges(torch.tensor(rowptr, dtype=dtype), torch.tensor(col, dtype=dtype)),
    )
    calls = [
        lambda: ops.transpose_csr(edges.rowptr, edges.col, x, True),
        lambda: ops.aggregate(x, edges),
        lambda: ops.aggregate_update(x, edges, Dense(torch.ones(2, 2))),
        lambda: ops.gcn_norm(edges.rowptr, edges.col, None, "keep", 1.0, x.dtype),
        lambda: native.edge_dot(x, x, edges.rowptr, edges.col, None, False),
        lambda: native.route(x, x.int(), edges.rowptr, edges.col, edges.col, None),
    ]
    for call in calls:
        with pytest.raises(error, match=text):
            call()


def misuses():
    x, edge_index = torch.ones(6, 3), messy_edges(6)
    edges, graph, weight = (
        csr_edges(edge_index, 6),
        Graph.from_edge_index(edge_index, 6),
        torch.ones(4, 3),
    )
    adj_t = torch.eye(6).to_sparse_csr()
    aggregate = frontgi_torch.aggregate
    return [
        (
            lambda: aggregate(x, edge_index.float()),
            ValueError,
            "edge_index must be of an integer type",
        ),
        (
            lambda: aggregate(x, edge_index.t()),
            ValueError,
            r"edge_index must have shape \[2, edges\]",
        ),
        (
            lambda: aggregate(x, edge_index.tolist()),
            ValueError,
            "edge_index must be a .* but it is list",
        ),
        (lambda: aggregate(x, edge_index, "median"), ValueError, "reduce is 'median'"),
        (lambda: aggregate(x.long(), edge_index), RuntimeError, "x must be float32"),
        (lambda: aggregate(x[0], edge_index), ValueError, "x must be"),
        (lambda: aggregate(x, edge_index, num_targets=-1), ValueError, "num_targets"),
        (
            lambda: aggregate(x, edge_index, "sum", torch.ones(2)),
            RuntimeError,
            "edge_weight has shape",
        ),
        (lambda: aggregate(x[:5], graph), ValueError, "the graph has 6 source nodes"),
        (lambda: aggregate(x, graph, num_targets=5), ValueError, "the graph has 6 target nodes"),
        (
            lambda: GCNConv(3, 3)(x, adj_t, torch.ones(6)),
            ValueError,
            "edge_weight cannot be given beside",
        ),
        (lambda: GCNConv(3, 3, flow="target_to_source")(x, adj_t), ValueError, "flow"),
        (lambda: GCNConv(3, 3)((x, x), edge_index), ValueError, "bipartite"),
        (
            lambda: GCNConv(5, 5)(x, edge_index),
            RuntimeError,
            "cannot be multiplied with 3 features",
        ),
        (lambda: GCNConv(3, 3)(x.double(), edge_index), RuntimeError, "weight has dtype"),
        (lambda: SAGEConv(3, 3)(x, edge_index, (6, 4)), ValueError, "size gives 4 target nodes"),
        (lambda: Graph.from_edge_index(edge_index, -1), ValueError, "num_nodes"),
        (lambda: Graph.from_edge_index(edge_index, 2**31), ValueError, "the limit is 2147483646"),
        (
            lambda: Graph.from_edge_index(edge_index[:, :1].expand(2, 2**31), 6),
            ValueError,
            "the limit is",
        ),
        (lambda: Graph.from_edge_index(adj_t), ValueError, "from_adj_t"),
        (lambda: Graph.from_adj_t(edge_index), ValueError, "from_edge_index"),
        (
            lambda: ops.aggregate(x, edges._replace(rowptr=edges.rowptr[:0])),
            ValueError,
            "rowptr is empty",
        ),
        (
            lambda: ops.aggregate(x, edges._replace(col=edges.col.float())),
            RuntimeError,
            "col must be int32",
        ),
        (
            lambda: ops.aggregate(x, edges._replace(source_scale=x[0])),
            RuntimeError,
            r"source_scale must have shape \[6\]",
        ),
        (lambda: ops.aggregate(x, edges, x[:2], x[0, :1]), RuntimeError, "root must have 6 rows"),
        (lambda: ops.aggregate(x, edges, x), ValueError, "root is given without"),
        (
            lambda: ops.aggregate(x, edges, bias=x[:, 0]),
            RuntimeError,
            r"bias must have shape \[3\]",
        ),
        (lambda: ops.aggregate(x, edges, activation="gelu"), ValueError, "activation is 'gelu'"),
        (
            lambda: ops.aggregate(torch.ones(7, 3), edges._replace(loop_weight=x[:, 0])),
            ValueError,
            "x has 7 rows",
        ),
        (
            lambda: ops.update(x, Dense(weight), x, weight[:2]),
            RuntimeError,
            "root_weight must have 4 rows",
        ),
        (lambda: ops.update(x, Dense(weight), None, weight), ValueError, "given together"),
        (
            lambda: ops.aggregate_update(x, edges, Dense(weight), second=Dense(weight)),
            RuntimeError,
            "second_weight",
        ),
        (lambda: native.weight_gradient(x, x[:2]), RuntimeError, "x must have 6 rows"),
        (
            lambda: ops.update(x[:1].expand(2**30, 3), Dense(weight[:1].expand(2**30, 3))),
            RuntimeError if x.is_cpu else torch.OutOfMemoryError,
            "DefaultCPUAllocator: can't allocate memory" if x.is_cpu else r"CUDA out of memory\.",
        ),
    ]


def test_malformed_arguments():
    for call, error, text in misuses():
        with pytest.raises(error, match=text):
            call()


def test_functional_names_an_argument_of_the_wrong_type():
    x, ids, edge_index = torch.randn(5, 4), torch.arange(5), messy_edges(5)
    graph, dense = Graph.from_edge_index(edge_index, 5), Dense(torch.randn(3, 4))
    layer = {"x": x, "edges": functional.plain_edges(graph)}
    calls = {
        functional.plain_edges: {"graph": graph},
        functional.gcn_edges: {"graph": graph},
        functional.propagate: layer,
        functional.gcn: layer | {"dense": dense},
        functional.sage: layer | {"dense": dense, "root_weight": dense.weight},
        partial(functional.sgc, hops=2): layer | {"dense": dense},
        partial(functional.gin, mlp=[dense], root_scale=None): layer,
        functional.linear: {"x": x, "dense": dense},
        functional.epilogue: {"x": x, "norm": functional.Norm("layer")},
        functional.gather: {"x": x, "index": ids},
        partial(functional.readout, reduce="sum"): {"x": x, "batch": ids},
        partial(functional.scatter, reduce="sum"): {"messages": x, "index": ids, "targets": x},
    }
    for function, arguments in calls.items():
        function(**arguments)
        for name, value in arguments.items():
            wrong = value.tolist() if isinstance(value, torch.Tensor) else edge_index
            with pytest.raises(TypeError, match=f"^{name} must be an? "):
                function(**arguments | {name: wrong})
