"""``torch.sparse.mm`` and DGL's built-in functions under ``patch``, against the same without it."""

import contextlib
import itertools
import warnings

import pytest
import torch
from support import messy_edges, operators_run

from benchmarks.peers import import_dgl
from frontgi_torch import conversion_report, convert, patch


def both_ways(function, *tensors):
    """Requires the same result and gradients, and says whether a kernel of ours ran."""

    def outcome():
        leaves = [each.detach().requires_grad_() for each in tensors]
        out = function(*leaves)
        outer = torch.arange(out.numel()).view_as(out).cos().to(out.dtype)
        return out, torch.autograd.grad(out, leaves, outer, materialize_grads=True)

    expected = outcome()
    with patch(), operators_run() as ran:
        torch.testing.assert_close(outcome(), expected)
    return any(name.startswith("frontgi::") for name in ran)


def uncoalesced():
    entries = messy_edges(30, 20).flip(0)
    return torch.sparse_coo_tensor(entries, torch.randn(entries.size(1)).double(), (20, 30))


FORMS = {
    "coo": uncoalesced,
    "coalesced": lambda: uncoalesced().coalesce(),
    "transposed": lambda: uncoalesced().t().coalesce().t(),
    "csr": lambda: uncoalesced().to_sparse_csr(),
    "empty": lambda: torch.zeros(20, 30).double().to_sparse(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sparse_product(form):
    matrix, x = FORMS[form](), torch.randn(7, 30).double().t()
    assert both_ways(lambda x: torch.sparse.mm(matrix, x), x)
    with patch(), torch.inference_mode(), operators_run() as ran:
        out = torch.sparse.mm(matrix.clone(), x.clone())
    assert "frontgi::aggregate" in ran
    torch.testing.assert_close(out, matrix.to_dense() @ x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax"])
def test_a_sparse_product_that_reduces(reduce):
    matrix, x = FORMS["csr"](), torch.randn(30, 7).double()
    assert both_ways(lambda x: torch.sparse.mm(matrix, x, reduce), x) == (reduce != "amax")


@pytest.mark.cpu_only
def test_an_edited_matrix_is_read_again():
    matrix, x = uncoalesced(), torch.randn(30, 7).double()
    for _ in range(2):
        assert both_ways(lambda x: torch.sparse.mm(matrix, x), x)
        matrix._indices().numpy()[0, :9] = 3
        matrix._values().numpy()[:] *= 2


def test_other_products_and_errors_are_torchs_and_undoing_leaves_nothing():
    matrix, x = uncoalesced().coalesce(), torch.randn(30, 7).double()
    assert not both_ways(torch.sparse.mm, matrix, x)
    assert not both_ways(lambda x: torch.sparse.mm(matrix.to_dense(), x), x)
    with warnings.catch_warnings(action="error"), patch():
        assert torch.sparse.mm(matrix, matrix.t()).is_sparse
        with pytest.raises(RuntimeError, match="addmm"):
            torch.sparse.mm(matrix, x[1:])
    with operators_run() as ran:
        torch.sparse.mm(matrix, x)
    assert "frontgi::aggregate" not in ran


def dgl_graph(is_block=False):
    dgl, (source, target) = import_dgl(), messy_edges(30, 20 if is_block else 30)
    if is_block:
        return dgl.create_block((source.int(), target.int()), 30, 20)
    return dgl.graph((source, target), num_nodes=30)


def rows_for(graph, where, sizes):
    count = {"u": graph.num_src_nodes(), "v": graph.num_dst_nodes(), "e": graph.num_edges()}[where]
    return torch.rand(count, *sizes).double() + 0.5


SHAPES = [((), ()), ((5,), (5,)), ((5,), (1,)), ((5,), ()), ((2, 16), (2, 1)), ((1, 3), (2, 3))]


@pytest.mark.needs_dgl
@pytest.mark.parametrize("is_block", [False, True])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs", "dot"])
def test_dgls_built_in_functions(op, is_block):
    graph, ops = dgl_graph(is_block), import_dgl().ops
    for left, right in [((2, 4), (2, 4)), ((5,), (5,))] if op == "dot" else SHAPES:
        for ends in itertools.permutations("uve", 2):
            given = rows_for(graph, ends[0], left), rows_for(graph, ends[1], right)
            assert both_ways(lambda a, b, ends=ends: ops.gsddmm(graph, op, a, b, *ends), *given)
        for reduce in ("sum", "mean", "max") if op != "dot" else ():
            given = rows_for(graph, "u", left), rows_for(graph, "e", right)
            is_ours = both_ways(
                lambda a, b, reduce=reduce: ops.gspmm(graph, op, reduce, a, b), *given
            )
            assert is_ours == (reduce != "max")


@pytest.mark.needs_dgl
def test_a_graph_transformer_layer_of_dgls():
    dgl, graph = import_dgl(), dgl_graph()

    def attend(query, key, value):
        with graph.local_scope():
            graph.ndata.update({"q": query, "k": key, "v": value})
            graph.apply_edges(dgl.function.u_dot_v("k", "q", "score"))
            scores = graph.edata["score"] * 30
            graph.edata["weight"] = dgl.nn.functional.edge_softmax(graph, scores)
            scores.detach().zero_()  # DGL's backward does not read them
            graph.update_all(dgl.function.u_mul_e("v", "weight", "m"), dgl.function.sum("m", "out"))
            return graph.ndata["out"]

    assert both_ways(attend, *torch.randn(3, 30, 2, 8).double())
    with patch(), pytest.raises(dgl.DGLError):
        dgl.ops.u_add_v(graph, torch.randn(30, 2), torch.randn(30, 3))


def calls(graph, x, e):
    """As much code for DGL is written: it leaves its results on the graph."""
    import dgl.function as fn

    graph.ndata["h"], graph.edata["w"] = x + graph.ndata.pop("given"), e[:, 0]
    graph.apply_edges(lambda edges: {"gate": (edges.src["h"] - edges.dst["h"] + e).sigmoid()})
    graph.update_all(fn.u_mul_e("h", "gate", "m"), fn.mean("m", "out"))
    with graph.local_scope():
        graph.apply_edges(fn.u_dot_v("h", "out", "gate"))
        graph.update_all(fn.e_div_u("gate", "kept", "m"), fn.sum("m", "h"))
        graph.update_all(fn.u_add_e("h", "w", "m"), fn.sum("m", "h"))
        return graph.ndata["h"] + graph.in_degrees()[:, None]


def by_max(graph, x, e):
    import dgl.function as fn

    graph.ndata["h"] = x
    graph.update_all(fn.copy_u("h", "m"), fn.max("m", "out"))
    return graph.ndata["out"]


def editing(graph, x, e):
    import dgl.function as fn

    def message(edges):
        sent = edges.src["h"]
        sent += edges.dst["h"]
        return {"m": sent * edges.src["h"]}

    graph.ndata["h"] = x
    graph.update_all(message, fn.sum("m", "out"))
    return graph.ndata["out"]


def catching(graph, x, e):
    try:
        return by_max(graph, x, e)
    except Exception:
        return x


def through_a_view(graph, x, e):
    graph.ndata["kept"] = graph.ndata["out"] = 2 * x
    return graph.nodes["_N"].data["kept"]


def asking_the_edges(graph, x, e):
    graph.ndata["out"] = x
    graph.apply_edges(lambda edges: {"m": e * hasattr(edges, "canonical_etype")})
    return x


def asking_the_class(graph, x, e):
    import dgl

    graph.ndata["out"] = x
    return x * (type(graph) is dgl.DGLGraph)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, graph, x, e):
        return self.function(graph, x, e)


@pytest.mark.needs_dgl
@pytest.mark.parametrize(
    "function",
    [calls, editing, by_max, catching, through_a_view, asking_the_edges, asking_the_class],
)
def test_a_model_that_calls_dgl_is_captured_and_leaves_the_same_on_the_graph(function):
    ours = convert(Calling(function), capture=True)
    for nodes in (30, 41):
        found, ends = [], tuple(messy_edges(nodes))
        tensors = [torch.rand(count, 4).double() + 1 for count in (nodes, len(ends[0]), nodes)]
        for model, context in ((Calling(function), contextlib.nullcontext), (ours, patch)):
            graph = import_dgl().graph(ends, num_nodes=nodes)
            graph.ndata["given"] = graph.ndata["kept"] = tensors[2]
            leaves = [each.clone().requires_grad_() for each in tensors[:2]]
            with context():
                out = model(graph, *leaves)
            grads = torch.autograd.grad(
                (out + graph.ndata["out"]).sum(), leaves, materialize_grads=True
            )
            found.append([out, grads, dict(graph.ndata), dict(graph.edata)])
            assert type(graph) is import_dgl().DGLGraph and "_features" not in vars(graph)
        torch.testing.assert_close(*found)
    status = conversion_report(ours).capture
    assert status.startswith("captured") == (function in (calls, editing)) and "\n" not in status, (
        status
    )
    with patch(), pytest.raises(import_dgl().DGLError, match="Expect number of features"):
        convert(Calling(by_max), capture=True)(graph, tensors[0][1:], tensors[1])
