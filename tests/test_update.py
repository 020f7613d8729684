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
from frontgi_torch.ops.core import cuda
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
        # On a GPU, cuBLAS chooses its kernel, and so its order of adding, by the alignment.
        found, right = ops.update(x, dense), ops.update(x.contiguous(), dense)
        assert_near(found, right, 4)
        assert cuda.is_on_gpu(x) or torch.equal(found, right)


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


def mostly_zero(rows, width, dtype):
    """With some rows that are empty, and one that is full."""
    values = torch.randn(rows, width, dtype=dtype)
    kept = (torch.rand(rows, width) < 0.03) & (torch.arange(rows) % 5 > 0)[:, None]
    kept[rows // 2 : rows // 2 + 1] = True
    return values * kept


@pytest.mark.parametrize("dtype", FLOATS)
def test_operands_that_are_mostly_zero_match_float64(isa, dtype):
    for rows, inputs, outputs in [*SHAPES, (1300, 1433, 7), (700, 100, 300)]:
        x, root = mostly_zero(rows, inputs, dtype), mostly_zero(rows, 40, dtype)
        dense = Dense(*(torch.randn(outputs, *s, dtype=dtype) for s in ([inputs], [])), "relu")
        both = (x, dense, root, torch.randn(40, outputs, dtype=dtype).t())
        for arguments in ((x, Dense(dense.weight)), both):
            assert_near(ops.update(*arguments), reference_update(*arguments), 32)
        full = torch.randn(rows, outputs, dtype=dtype)
        assert_near(weight_gradient(full, x), full.double().T @ x.double())
        assert_near(weight_gradient(x, full), x.double().T @ full.double())


@pytest.mark.parametrize("special", [torch.nan, torch.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_zero_is_not_skipped_beside_what_is_not_finite(isa, special, dtype):
    x, full = mostly_zero(600, 70, dtype), torch.randn(600, 37, dtype=dtype)
    weight = torch.randn(37, 70, dtype=dtype)
    x[3, 69] = special
    assert_near(ops.update(x, Dense(weight)), reference_update(x, Dense(weight)))
    weight[36, 5] = full[10, 36] = special
    assert_near(ops.update(x, Dense(weight)), reference_update(x, Dense(weight)))
    expected = (full.double()[:, :, None] * x.double()[:, None]).sum(0)
    assert_near(weight_gradient(full, x), expected)
    assert_near(weight_gradient(x, full), expected.T)


@pytest.mark.cpu_only
def test_skipping_zeros_changes_no_output_and_threads_change_no_gradient(isa):
    x, dense = mostly_zero(900, 300, torch.float32), Dense(torch.randn(50, 300), torch.randn(50))
    among_full_rows = ops.update(torch.cat([x, torch.randn(9000, 300)]), dense)[:900]
    assert torch.equal(ops.update(x, dense), among_full_rows)
    grad, before, results = torch.randn(900, 50), torch.get_num_threads(), []
    for threads in (1, 2, 7, before):
        torch.set_num_threads(threads)
        results.append(weight_gradient(grad, x))
    assert all(torch.equal(result, results[0]) for result in results)
