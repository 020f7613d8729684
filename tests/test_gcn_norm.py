import pytest
import torch

from frontgi_torch import ops

INDEX_TYPES = [torch.int32, torch.int64]


def rows_with_loops(index_type):
    """Of every length around a vector's, and over several runs of rows. Each names its own node and
    the one before, which a vector that reads past its row must not count."""
    degree = torch.randint(40, (700,))
    row = torch.repeat_interleave(degree)
    col = (row - torch.randint_like(row, 3)).clamp(min=0)
    rowptr = torch.cat([degree.new_zeros(1), degree.cumsum(0)])
    return rowptr.to(index_type), col.to(index_type), row


@pytest.mark.parametrize("index_type", INDEX_TYPES)
@pytest.mark.parametrize("loops", ["keep", "add", "as_stored"])
def test_stored_loops_are_counted(isa, loops, index_type):
    rowptr, col, row = rows_with_loops(index_type)
    stored = torch.bincount(row[col == row], minlength=700).double()
    loop = {"keep": torch.where(stored > 0, 1, 2), "add": stored + 2, "as_stored": stored}[loops]
    degree = rowptr.diff() - stored + loop
    scale, loop_weight = ops.gcn_norm(rowptr, col, None, loops, 2.0, torch.float64)
    torch.testing.assert_close(scale, degree.rsqrt().nan_to_num(posinf=0))
    assert loop_weight.tolist() == ([] if loops == "as_stored" else loop.tolist())


@pytest.mark.cpu_only
@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_a_bad_source_is_found_wherever_it_is(isa, index_type):
    rowptr, col, _ = rows_with_loops(index_type)
    for edge in (0, 15, 16, len(col) // 2, len(col) - 1):
        for source in (-1, 700, torch.iinfo(index_type).min, torch.iinfo(index_type).max):
            bad = col.clone()
            bad[edge] = source
            with pytest.raises(IndexError, match=f"{source}"):
                ops.gcn_norm(rowptr, bad, None, "keep", 1.0, torch.float32)
