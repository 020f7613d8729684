"""Every registered operator, called directly with one argument spoiled at a time.

scripts/check_builds.sh runs this under AddressSanitizer and UBSan.
"""

import pytest
import torch
from support import GPU_ONLY

from frontgi_torch import Graph, Machine
from frontgi_torch.ops.core.library import native
from frontgi_torch.ops.formula.assembly import assembled
from frontgi_torch.ops.formula.terms import Formula, Op, Shape, sink, term

pytestmark = pytest.mark.cpu_only

NODES, EDGES, WIDTH, OUTPUTS, K = 40, 170, 5, 3, 4
ERRORS = (RuntimeError, ValueError, IndexError)


def sound_arguments():
    """By name. Each operator takes those that its schema asks for, and then its own overrides."""
    edge_index = torch.randint(NODES, (2, EDGES))
    graph, (machine, prices) = (
        Graph.from_edge_index(edge_index, NODES),
        Machine.this().native_form(),
    )
    rows, groups = torch.randn(NODES, WIDTH), torch.arange(NODES) // 20
    per_node, per_edge = torch.rand(NODES), torch.rand(EDGES)
    return graph._asdict() | {
        **dict.fromkeys(["x", "root", "grad", "at_target", "at_source", "h", "queries", "like"], rows),
        **dict.fromkeys(["source_scale", "target_scale", "loop_weight", "root_scale"], per_node),
        **dict.fromkeys(["restart", "dangling"], per_node / per_node.sum()),
        **dict.fromkeys(["edge_weight", "t_weight"], per_edge),
        **dict.fromkeys(["weight", "root_weight"], torch.randn(OUTPUTS, WIDTH)),
        **dict.fromkeys(["bias", "second_bias"], torch.randn(OUTPUTS)),
        **dict.fromkeys(["activation", "second_activation"], "relu"),
        **dict.fromkeys(["batch", "query_batch"], groups),
        **dict.fromkeys(["row_splits", "query_splits"], None),
        **dict.fromkeys(["can_be_found", "can_query"], per_node > 0.2),
        **dict.fromkeys(["with_edge_id", "with_position", "skip_loops", "loop", "scaled"], True),
        **dict.fromkeys(["reverse", "cosine", "neighbour_first"], False),
        **dict.fromkeys(["k", "max_depth", "max_iter", "iterations", "nodes", "edges"], K),
        **dict.fromkeys(["outputs", "weights", "products"], K),
        "edge_index": edge_index, "targets": graph.sources, "second_weight": torch.randn(OUTPUTS, OUTPUTS),
        "winner": torch.zeros(NODES, WIDTH, dtype=torch.int32), "source": torch.tensor([0, 1]),
        "index": torch.randint(NODES, (NODES, K)), "distance": torch.rand(NODES, K),
        "reduce": "max", "loops": "keep", "method": "pca", "keep": "lowest", "spare_x": False,
        **dict.fromkeys(["mean", "variance"], torch.rand(WIDTH)),
        **dict.fromkeys(["eps", "alpha", "p"], 0.25), "norm": "fixed", "seed": torch.tensor(1),
        "residual": rows, "signs": torch.zeros(NODES, 0, dtype=torch.int16), "moments": torch.rand(2, WIDTH),
        "kept": None, "state": torch.get_rng_state(), "bits": NODES, "ignores_unread": False, "width": WIDTH,
        "mask": torch.zeros(NODES * WIDTH // 8 + 4, dtype=torch.uint8), "out": rows.clone(), "rows": groups,
        "offset": None, "draws": [], "batches": torch.tensor(0), "momentum": 0.1,
        "ids": edge_index, "with_transpose": True, "may_wait": False, "earlier": [],
        "dtype": torch.float32, "fill": 1.0, "key": 7,
        "radius": 2.0, "damping": 0.85, "tol": 1e-6, "machine": machine, "prices": prices,
    }  # fmt: skip


# A head for each column, and a slot for each edge and loop.
BY_SLOT, BY_NODE = torch.rand(EDGES + NODES, WIDTH), torch.rand(NODES, WIDTH)
ATTENTION = {
    **dict.fromkeys(["scores", "weights", "grad", "edge_attr"], BY_SLOT),
    **dict.fromkeys(["target_term", "source_term", "own", "factors"], BY_NODE),
    **dict.fromkeys(["edge_weight", "outer_weight"], torch.rand(WIDTH, WIDTH)),
    **dict.fromkeys(["attention", "bias"], torch.rand(WIDTH)),
    "loops": True, "heads": WIDTH, "slope": 0.2, "scale": 0.5, "position": torch.arange(EDGES),
}  # fmt: skip
MESSAGES = ATTENTION | {
    **dict.fromkeys(["edge", "edge_attr"], BY_SLOT[:EDGES]),
    **dict.fromkeys(["multiplies", "statistics", "wants_edge"], True),
    "edge_id": torch.arange(EDGES), "scale": torch.rand(EDGES), "grad": BY_NODE.repeat(1, 4),
    "shift": BY_NODE,
    "winner": torch.zeros(NODES, 2 * WIDTH, dtype=torch.int32),
}  # fmt: skip
POINTS = {
    **dict.fromkeys(["group", "label", "centre_group", "centre_label"], torch.arange(NODES) // 9),
    "centres": BY_NODE, "charge": BY_NODE[:, 0], "may_claim": BY_NODE[:, 0] > 0.5,
    "row_splits": torch.tensor([0, 9, NODES]), "ratio": 0.5, "start": torch.rand(2),
    "ratios": torch.rand(2),
    "pos": torch.rand(NODES, 3), "cell": 3 * torch.eye(3).view(1, 9), "pbc": torch.rand(1, 3) < 2,
}  # fmt: skip
TRAINING_EPILOGUE = dict.fromkeys(["weight", "bias"], torch.ones(WIDTH)) | {
    "norm": "batch",
    "p": 0.0,
}
IDS, SLICES = torch.arange(EDGES) % NODES, torch.tensor([0, 9, NODES])


def gated_sum_as_a_formula():
    shapes = Shape(0), Shape(1, (WIDTH,)), Shape(-1, (WIDTH,))
    rows = term(Op.GATHER, WIDTH, tensor=1, other=0)
    sent = term(Op.MULTIPLY, WIDTH, rows, term(Op.SHARED, WIDTH, tensor=2), count=1)
    made = assembled(Formula(shapes, shapes[1:2], (sink(Op.SCATTER_SUM, 0, sent, other=0),)))
    return made._asdict() | {"inputs": [IDS, BY_NODE, BY_NODE[0]]}


FORMULA = gated_sum_as_a_formula() | {"is_double": False, "rowptr": None, "order": None}
SAMPLING = {
    "seeds": [torch.arange(K)], "counts": [NODES], "order": [0], "deadlines": torch.arange(K), "ends": [0, 0],
    "graphs": [torch.arange(NODES + 1) * K, IDS[: NODES * K], torch.rand(NODES * K).double(), IDS[:0], IDS[:0]],
    "fan_outs": [2, -1], "hops": 2, "disjoint": True, **dict.fromkeys(["replace", "latest", "induced"], False),
}  # fmt: skip
COLLATION = {
    "values": [BY_NODE, IDS.expand(2, -1).clone()], "slices": [SLICES, SLICES], "holds_indices": [0, 1],
    "picks": [1, 0], "counts": [], "node_slices": SLICES,
}  # fmt: skip
OVERRIDES = {
    **dict.fromkeys(["farthest_points", "claim_balls", "repulsion", "periodic_edges"], POINTS),
    **dict.fromkeys(["reduce_messages", "reduce_messages_backward"], MESSAGES),
    **dict.fromkeys(["edge_scores", "edge_softmax", "edge_softmax_backward"], ATTENTION),
    **dict.fromkeys(["head_sum", "gated_sum", "gate_gradients"], ATTENTION),
    "epilogue": dict.fromkeys(["weight", "bias"], torch.ones(WIDTH)),
    "epilogue_backward": dict.fromkeys(["weight", "bias"], torch.ones(WIDTH)),
    **dict.fromkeys(["_epilogue", "_epilogue_backward"], TRAINING_EPILOGUE),
    "_convert_graph": {"rowptr": None, "sources": NODES, "targets": NODES},
    "aggregate": {"bias": torch.ones(WIDTH)},
    "_layer_gradients": {"grad": BY_NODE[:, :OUTPUTS], "with_bias": True, "rectified": None},
    "_search_statistics": {"row_splits": torch.tensor([0, 9, NODES])},
    "_draw_mask": {"keep": 0.5},
    "_formula": FORMULA,
    "_gather_rows": {"index": torch.arange(NODES)},
    "_sample_negatives": {
        "sources": NODES,
        "targets": NODES,
        "loops": False,
        "undirected": True,
        "wanted": K,
    },
    "_sample_neighbours": SAMPLING,
    "_collate": COLLATION,
    "_bfs": {"max_depth": 99},
    "_plan_bfs": {"max_depth": 99},
}
OPERATORS = sorted(
    name.removeprefix("frontgi::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("frontgi::")
    and getattr(native, name[9:]).default._schema.arguments
    and name[9:] != "_next_mask"  # which is Python
    and name[9:] not in GPU_ONLY  # emulation/spoil_arguments.py has those
)
# Only backward reads a layer's transpose, and a search may not. Of the others, only the shape is read.
UNREAD = {"t_rowptr", "t_col", "t_position", "sources", "targets", "like"}
OF_ANY_TYPE = {("_plan_layer", "x"), ("_gather_rows", "x")}
SEARCHES = {"select_knn", "neighbour_edges", "_search_statistics"}
INDICES = {
    "edge_index",
    "ids",
    "rowptr",
    "col",
    "t_rowptr",
    "t_col",
    "source",
    "row_splits",
    "position",
    "edge_id",
}


def malformed(name, value, takes_integers=False):
    """Versions that no call may accept."""
    if isinstance(value, str):
        return ["", "no such thing"]
    if type(value) is int and name not in ("max_iter", "key"):
        return [-1, -(2**63)]
    if name == "machine":
        return [[], value[:-1], [0] * 5, [-1] * 5, [2**62] * 5]
    if name in ("values", "inputs", "seeds"):
        return [[]]
    if name in ("state", "out"):  # their shapes do not count
        return [value.to(torch.complex64), value.to_sparse(), value.long()]
    if name == "batches":
        return [value.float(), value.expand(2)]
    if name == "seed":
        return [value[None], value.float()]
    if name == "dtype":
        return [torch.int32]
    if not isinstance(value, torch.Tensor):
        return [-1.0, torch.nan] if name in ("radius", "p") else []
    wrong = [value[None], value.new_zeros(()), value.to(torch.complex64), value.to_sparse()]
    other_kind = torch.bool if takes_integers else torch.int64
    wrong.append(value.to(other_kind) if value.is_floating_point() else value.float())
    if name in INDICES:
        extremes = (-2, torch.iinfo(value.dtype).min, torch.iinfo(value.dtype).max)
        wrong += [torch.full_like(value, extreme) for extreme in extremes]
        wrong.append(value.long() + 2**32)
    return wrong


def doubtful(value):
    """Versions that some calls accept. None may crash."""
    if isinstance(value, (bool, str, torch.dtype)) or value is None:
        return []
    if isinstance(value, list):
        return [value[:-1], value * 2] + [
            [*value[:at], version, *value[at + 1 :]]
            for at, item in enumerate(value)
            for version in malformed("", item) + doubtful(item)
            if version is not None
        ]
    if not isinstance(value, torch.Tensor):
        extremes = [torch.nan, torch.inf, -1.0] if isinstance(value, float) else [2**31, 2**63 - 1]
        return [type(value)(0), *extremes]
    if value.dim() == 0:
        return [None, -value, value.to("meta")]
    versions = [None, value[:0], value[:1], value[:-1], value[..., :0], value[..., :-1]]
    versions += [
        torch.cat([value, value]),
        value.flip(0),
        value[:1].expand_as(value),
        value.to("meta"),
    ]
    if value.is_floating_point():
        return [
            *versions,
            value.double(),
            value.half(),
            value.long(),
            value * torch.nan,
            value * torch.inf,
        ]
    scrambled = torch.randint_like(value.long(), -3, 2 * EDGES).to(value.dtype)
    return [*versions, scrambled, torch.full_like(value.int(), 2**31 - 1)]


def sound_call(name):
    op, known = getattr(native, name).default, sound_arguments() | OVERRIDES.get(name, {})
    return op, {argument.name: known[argument.name] for argument in op._schema.arguments}


@pytest.mark.parametrize("name", OPERATORS)
def test_one_spoiled_argument(name, strategy):
    op, sound = sound_call(name)
    op(**sound)

    accepted = []
    for argument, value in sound.items():
        unread = (argument in UNREAD and name != "route") or (name, argument) in OF_ANY_TYPE
        for must_raise, versions in (
            (not unread, malformed(argument, value, name in SEARCHES)),
            (False, doubtful(value)),
        ):
            for index, version in enumerate(versions):
                if name == "_set_prices" and not must_raise:
                    continue  # it would change the process
                try:
                    op(**sound | {argument: version})
                except ERRORS:
                    continue
                accepted += [(argument, index)] * must_raise
    assert accepted == []
