"""The functions that ``patch`` offers under the names torch_scatter and torch_cluster.

``make test-extensions`` also compares them with torch_scatter itself.
"""

import importlib.util
import sys

import pytest
import torch
import torch_geometric.utils

import frontgi_torch
from frontgi_torch.patching import torch_scatter as ours

IS_INSTALLED = importlib.util.find_spec("torch_scatter") is not None


def cases():
    """Each ``src``, ``index`` and ``dim``. Row 2 and the last get nothing."""
    index = torch.tensor([0, 4, 1, 0, 3, 3, 0, 1, 4])
    yield torch.randn(9, 2, 3).double(), index, 0
    yield torch.randn(9).double(), index, -1
    yield torch.randn(2, 9, 3).double(), index, 1
    yield torch.randn(2, 9).double(), torch.stack([index, index.flip(0)]), -1
    yield torch.randint(1, 9, (9, 2)), index, 0


def outcome(function, src, *args, **options):
    src = src.clone().requires_grad_(src.is_floating_point())
    found = function(src, *args, **options)
    out = found[0] if isinstance(found, tuple) else found
    return found, torch.autograd.grad(out.sin().sum(), src) if out.requires_grad else ()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "mul"])
def test_scatters_agree_with_pygs(reduce):
    for src, index, dim in [*cases()][:3]:
        expected = outcome(torch_geometric.utils.scatter, src, index, dim, 6, reduce)
        torch.testing.assert_close(
            outcome(ours.scatter, src, index, dim, None, 6, reduce), expected
        )
        expected = outcome(torch_geometric.utils.softmax, src, index, dim=dim)
        torch.testing.assert_close(outcome(ours.scatter_softmax, src, index, dim), expected)
    places = ours.scatter_max(torch.tensor([1.0, 3, 3, 2]), torch.tensor([0, 0, 0, 2]))[1]
    assert places.tolist() == [1, 4, 3]
    found = ours.scatter_max(torch.tensor([-torch.inf]), torch.tensor([0]))
    assert [each.item() for each in found] == [0, 1]


@pytest.mark.cpu_only
@pytest.mark.skipif(not IS_INSTALLED, reason="needs torch_scatter")
@pytest.mark.parametrize("name", [name for name in ours.__all__ if name != "broadcast"])
def test_each_function_agrees_with_torch_scatters(name):
    functions = getattr(ours, name), getattr(importlib.import_module("torch_scatter"), name)
    for src, index, dim in cases():
        if name.endswith(("softmax", "exp", "std")) and not src.is_floating_point():
            continue
        calls = [((index, dim), {}), ((index, dim), {"dim_size": 6})]
        if not name.startswith("scatter"):
            leading = [1] * (dim % src.dim())
            index = index.sort()[0].view(*leading, -1) if index.dim() == 1 else index.sort()[0]
            index = torch.tensor([0, 3, 3, 4, 9]).view(*leading, -1) if "csr" in name else index
            src = src.narrow(dim, 0, 4) if name == "gather_csr" else src
            index = index.expand(*src.shape[: len(leading)], -1) if "coo" in name else index
            reductions = [{"reduce": each} for each in ("sum", "mean", "max")]
            calls = [((index,), each) for each in (reductions if "segment" in name else [{}])]
        for args, options in calls:
            torch.testing.assert_close(
                *(outcome(each, src, *args, **options) for each in functions), equal_nan=True
            )
        if name in ("scatter_add", "scatter_max", "scatter_min", "scatter_mean", "scatter_mul"):
            start = ours.scatter_sum(src, index, dim, None, 6).flip(0)
            torch.testing.assert_close(
                *(each(src, index, dim, start.clone()) for each in functions)
            )


@pytest.mark.cpu_only
@pytest.mark.skipif(IS_INSTALLED, reason="the real one is left alone")
def test_they_can_be_imported_until_the_patch_is_undone():
    with frontgi_torch.patch():
        from torch_cluster import fps, knn_graph
        from torch_scatter import scatter_add
        from torch_scatter.composite import scatter_softmax

        with pytest.raises(ImportError, match="random_walk"):
            from torch_cluster import random_walk  # noqa: F401
        assert not torch_geometric.typing.WITH_TORCH_SCATTER
    assert (scatter_add, scatter_softmax, knn_graph) == (
        ours.scatter_sum,
        ours.scatter_softmax,
        frontgi_torch.knn_graph,
    )
    assert len(fps(torch.randn(10, 3))) == 5
    assert not any(name.startswith(("torch_scatter", "torch_cluster")) for name in sys.modules)
