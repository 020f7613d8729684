"""Periodic neighbour lists against vesin, and against their definition where it is a close call."""

import itertools

import numpy as np
import pytest
import torch
from test_clouds import exported, reloaded

from frontgi_torch import periodic_radius_graph


def as_rows(edge_index, shifts):
    return sorted(map(tuple, torch.cat([edge_index.t(), shifts.long()], 1).tolist()))


def by_vesin(pos, r, cell, pbc, rows=None):
    vesin = pytest.importorskip("vesin")
    found = vesin.NeighborList(cutoff=r, full_list=True).compute(
        pos.double().cpu().numpy(), cell.double().cpu().numpy(), pbc, "jiS"
    )
    source, target, shifts = (torch.as_tensor(part.astype("int64")) for part in found)
    edge_index = torch.stack([source, target])
    return as_rows(edge_index if rows is None else rows[edge_index], shifts)


def triclinic(side):
    return side * (torch.eye(3) + 0.25 * torch.randn(3, 3).clamp(-1, 1)).double()


@pytest.mark.parametrize("pbc", list(itertools.product([True, False], repeat=3)), ids=str)
def test_the_pairs_are_vesins(pbc, isa):
    for atoms, side, r in [(1, 1.0, 3.3), (7, 2.0, 4.1), (60, 5.0, 2.2), (700, 12.0, 2.0)]:
        cell = triclinic(side)
        pos = (torch.rand(atoms, 3) + torch.randint(-3, 4, (atoms, 3)) * torch.tensor(pbc)).double()
        edge_index, shifts = periodic_radius_graph(pos @ cell, r, cell, pbc)
        assert as_rows(edge_index, shifts) == by_vesin(pos @ cell, r, cell, pbc)
        assert shifts.dtype == torch.float64 and (edge_index[1].diff() >= 0).all()


def test_a_cell_and_pbc_for_each_graph_of_an_unsorted_batch():
    cells = torch.stack([triclinic(side) for side in (1.5, 3, 4, 9, 2)]).float()
    pos, pbc = 3 * torch.randn(200, 3), torch.rand(5, 3) < 0.7
    batch = torch.tensor([0, 1, 3, 4])[torch.randint(4, (200,))]
    for cell, flags in [(cells, pbc), (cells[1], pbc), (cells, pbc[0]), (cells[2], pbc[1])]:
        expected = []
        for graph in batch.unique():
            rows = (batch == graph).nonzero()[:, 0]
            own = cell.expand(5, 3, 3)[graph], flags.expand(5, 3)[graph].tolist()
            expected += by_vesin(pos[rows], 2.0, *own, rows)
        edge_index, shifts = periodic_radius_graph(pos, 2.0, cell, flags, batch)
        assert as_rows(edge_index, shifts) == sorted(expected) and shifts.dtype == torch.float32


@pytest.mark.parametrize("spacing", [1.0, 0.1, 0.7])
def test_a_crystal_with_pairs_at_the_radius_follows_the_definition(spacing, isa):
    sites = torch.cartesian_prod(*[torch.arange(3)] * 3)
    pos = spacing * (torch.cat([sites, sites[:2]]) + 3 * torch.randint(-1, 2, (29, 3))).double()
    cell, r = 3 * spacing * torch.eye(3).double(), 2 * spacing
    shifts = torch.cartesian_prod(*[torch.arange(-4, 5)] * 3)
    between = (pos[:, None] - pos)[:, :, None] + shifts.double() @ cell
    inside = sum(between[..., axis].square() for axis in range(3)) < r * r
    inside[range(29), range(29), len(shifts) // 2] = False
    found = inside.nonzero()
    expected = as_rows(found[:, :2].t(), shifts[found[:, 2]])
    assert as_rows(*periodic_radius_graph(pos, r, cell)) == expected


def test_open_axes_need_no_vectors_and_empty_space_is_free():
    pos, slab = torch.randn(300, 3).double(), triclinic(4.0)
    pos[0, 2] = 1e7
    expected = periodic_radius_graph(pos, 1.0, slab * 1e7, False)
    assert as_rows(*periodic_radius_graph(pos, 1.0, torch.zeros(3, 3), False)) == as_rows(*expected)
    assert as_rows(*periodic_radius_graph(pos, 1.0, 3e7 * torch.eye(3))) == as_rows(*expected)
    flat, pbc = slab * torch.tensor([[1], [1], [0]]), [True, True, False]
    assert as_rows(*periodic_radius_graph(pos[1:], 1.0, flat, pbc)) == by_vesin(
        pos[1:], 1, slab, pbc
    )
    assert [part.shape for part in periodic_radius_graph(pos[:0], 1.0, slab)] == [(2, 0), (0, 3)]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (
            lambda: {"cell": torch.tensor([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]])},
            "singular",
        ),
        (lambda: {"cell": torch.zeros(3, 3), "pbc": [True, False, False]}, "singular"),
        (lambda: {"cell": torch.full((3, 3), torch.nan)}, "singular"),
        (lambda: {"cell": 1e-4 * torch.eye(3)}, "so thin"),
        (lambda: {"cell": torch.eye(3).repeat(2, 1, 1)}, "batch is needed"),
        (lambda: {"cell": torch.eye(3).repeat(2, 1, 1), "batch": torch.arange(5)}, r"batch\[2\]"),
        (lambda: {"cell": torch.ones(3)}, "cell must be"),
        (lambda: {"pbc": [True, False]}, "pbc must be"),
        (lambda: {"pos": torch.full((5, 3), torch.inf)}, "row 0 of pos"),
        (lambda: {"pos": torch.ones(5, 2)}, "pos must have 3 columns"),
        (lambda: {"r": -1.0}, "r must be positive"),
    ],
)
def test_it_refuses(change, text):
    with pytest.raises((ValueError, RuntimeError), match=text):
        periodic_radius_graph(
            **{"pos": torch.rand(5, 3), "r": 1.0, "cell": torch.eye(3)} | change()
        )


@pytest.mark.cpu_only
def test_too_many_pairs_are_refused_without_counting_them_all():
    with pytest.raises(ValueError, match=r"there are at least \d{10} pairs"):
        periodic_radius_graph(torch.rand(200, 3), 60.0, torch.eye(3))


def lengths(pos, cell):
    edge_index, shifts = periodic_radius_graph(pos, 1.5, cell, [True, True, False])
    return (pos[edge_index[0]] - pos[edge_index[1]] + shifts @ cell).square().sum(1)


def test_scripted_and_exported():
    cell, other = triclinic(2.0).float(), torch.randn(31, 3)
    for captured in (reloaded(lengths), exported(lengths, torch.randn(20, 3), cell)):
        torch.testing.assert_close(captured(other, 2 * cell), lengths(other, 2 * cell))


def test_arrays_as_ase_gives_them():
    pos, cell = torch.rand(20, 3, device="cpu").double() * 4, triclinic(4).cpu()
    flags = torch.tensor([True, False, True], device="cpu")
    expected = periodic_radius_graph(pos, 2.0, cell, flags)
    for given in (pos, pos.numpy()):
        actual = periodic_radius_graph(given, np.float32(2), cell.numpy(), flags.numpy())
        torch.testing.assert_close(actual, expected)
    with pytest.raises(TypeError, match="cell must be a tensor or an array of numbers"):
        periodic_radius_graph(pos, 2.0, "cubic")


@pytest.mark.cpu_only
@pytest.mark.parametrize("pbc", [False, True])
def test_a_million_atoms_far_from_the_origin(pbc):
    """Were they all in one bin, this would take hours."""
    grid = torch.cartesian_prod(*[torch.arange(100.0).double()] * 3) + 1e7
    edge_index, _ = periodic_radius_graph(grid, 1.1, 5e7 * torch.eye(3).double(), pbc)
    assert edge_index.size(1) == 6 * 99 * 100 * 100


@pytest.mark.cpu_only
@pytest.mark.parametrize("sides", [(0.05, 0.05, 0.05), (2e-5, 1.0, 1.0), (1.0, 1.0, 2e-5)])
def test_a_hopeless_cell_is_refused(sides):
    cell = torch.tensor(sides).diag()
    with pytest.raises(ValueError, match="pairs, but the limit is"):
        periodic_radius_graph(torch.rand(3000, 3) @ cell, 5.0, cell)


@pytest.mark.cpu_only
def test_a_crowd_is_refused():
    with pytest.raises(ValueError, match="pairs, but the limit is"):
        periodic_radius_graph(torch.rand(200_000, 3) * 12, 5.0, 12 * torch.eye(3))


@pytest.mark.cpu_only
def test_a_bin_that_takes_several_slices_of_time():
    """Two skewed cells of one lattice have the same pairs, and the second has far more images."""
    plain, pos = 2 * torch.eye(3).double(), torch.rand(200, 3).double() * 2
    skewed = torch.tensor([[1, 0, 0], [300, 1, 0], [0, 3, 1]]).double() @ plain
    found = [periodic_radius_graph(pos, 1.5, cell)[0] for cell in (plain, skewed)]
    assert torch.equal(*(edges[0].add(edges[1] * 200).sort()[0] for edges in found))
