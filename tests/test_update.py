import pytest
import torch
from support import (
    FLOATS,
    assert_near,
    csr_edges,
    messy_edges,
    reference_aggregate,
    reference_update,
)

from frontgi_torch import ops
from frontgi_torch.ops import Dense
from frontgi_torch.ops.update import weight_gradient

# (rows, inputs, outputs), one either side of strips, tiles, panels and blocks.
SHAPES = [(0, 3, 4), (5, 0, 4), (5, 3, 0), (1, 1, 1), (5, 7, 15), (6, 16, 16), (7, 17, 17),
          (95, 33, 49), (97, 64, 63), (129, 65, 65), (1100, 9, 130), (40, 257, 529)]  # fmt: skip


@pytest.mark.parametrize("dtype", FLOATS)
def test_update_matches_float64(isa, dtype):
    for rows, inputs, outputs in SHAPES:
        x, root = torch.randn(rows, inputs, dtype=dtype), torch.randn(rows, 5, dtype=dtype)
        weight, root_weight = (
            torch.randn(inputs, outputs, dtype=dtype).t(),
            torch.randn(outputs, 5, dtype=dtype),
        )
        full = (x, Dense(weight, torch.randn(outputs, dtype=dtype), "relu"), root, root_weight)
        for arguments in ((x, Dense(weight.contiguous())), full):
            assert_near(ops.update(*arguments), reference_update(*arguments))


@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_give_the_same_bits_at_any_offset_and_stride(isa, dtype):
    dense = Dense(torch.randn(20, 34, dtype=dtype))
    for stride, offset in [(36, 0), (36, 1), (36, 2), (37, 0), (37, 3)]:
        x = torch.randn(200, stride, dtype=dtype)[:, offset : offset + 34]
        assert torch.equal(ops.update(x, dense), ops.update(x.contiguous(), dense))


@pytest.mark.parametrize("dtype", FLOATS)
def test_weight_gradient_matches_float64(isa, dtype):
    for rows, inputs, outputs in SHAPES:
        grad, x = torch.randn(rows, outputs, dtype=dtype), torch.randn(rows, inputs, dtype=dtype)
        assert_near(weight_gradient(grad, x), grad.double().T @ x.double())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_fused_operator_matches_float64(isa, strategy, reduce, dtype):
    for nodes, inputs, outputs in [
        (7, 3, 5),
        (100, 40, 40),
        (250, 70, 18),
        (97, 33, 130),
        (9, 0, 4),
    ]:
        x, root = (
            torch.randn(nodes + 4, inputs, dtype=dtype),
            torch.randn(nodes, inputs, dtype=dtype),
        )
        edges = csr_edges(messy_edges(nodes + 4, nodes), (nodes + 4, nodes), reduce=reduce)
        weight, root_weight = torch.randn(2, outputs, inputs, dtype=dtype) / 4
        first = Dense(weight, torch.randn(outputs, dtype=dtype), "relu")
        second = Dense(torch.randn(21, outputs, dtype=dtype), torch.randn(21, dtype=dtype))
        scale = torch.tensor([1.25])

        assert_near(
            ops.aggregate_update(x, edges, Dense(weight)),
            reference_update(reference_aggregate(x, edges), Dense(weight)),
        )
        hidden = reference_update(
            reference_aggregate(x, edges, root, scale), first, root, root_weight
        )
        assert_near(ops.aggregate_update(x, edges, first, root, scale, root_weight), hidden)
        assert_near(
            ops.aggregate_update(x, edges, first, root, scale, root_weight, second),
            reference_update(hidden, second),
        )


def test_nan_passes_relu_and_stays_in_its_row(isa):
    x = torch.randn(13, 8)
    x[4, 2] = torch.nan
    out = ops.update(x, Dense(torch.randn(20, 8), None, "relu"))
    assert (
        out.isnan().all(1).tolist()
        == out.isnan().any(1).tolist()
        == [row == 4 for row in range(13)]
    )
