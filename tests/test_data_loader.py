"""``frontgi_torch.loader.DataLoader`` against PyG's."""

import pickle

import pytest
import torch
import torch_geometric.loader
from support import operators_run
from torch.utils.data import DistributedSampler
from torch_geometric.data import Data, HeteroData, InMemoryDataset

import frontgi_torch.loader
from frontgi_torch import patch

pytestmark = pytest.mark.cpu_only


class Graphs(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(None, transform)
        self.data, self.slices = self.collate(graphs)


class Plain(Data):
    pass


class OwnIncrement(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 7 if key == "y" else super().__inc__(key, value, *args, **kwargs)


class OwnAxis(Data):
    def __cat_dim__(self, key, value, *args, **kwargs):
        return None if key == "y" else super().__cat_dim__(key, value, *args, **kwargs)


def graph(number, cls=Data, **more):
    nodes, edges = number % 5 + (number != 3), number % 4 * (number != 5)
    fields = {
        "edge_index": torch.randint(max(nodes, 1), (2, edges)),
        "x": torch.randn(nodes, 3),
        "edge_attr": torch.randn(edges, 2, 2).half(),
        "y": torch.tensor([number]),
    }
    fields |= {key: make(nodes) for key, make in more.items()}
    return cls(**{key: value for key, value in fields.items() if value is not None})


# With whether it is read straight from the stored tensors.
KINDS = {
    "usual": (graph, True),
    "subclass": (lambda i: graph(i, Plain), True),
    "strings and numbers": (
        lambda i: graph(i, smiles=lambda n: "C" * n, mass=float, count=int),
        True,
    ),
    "stated count": (lambda i: graph(i, x=lambda n: None, num_nodes=lambda n: n + 2), True),
    "points": (lambda i: graph(i, x=lambda n: None, pos=lambda n: torch.rand(n, 2)), True),
    "more indices": (
        lambda i: graph(
            i, face=lambda n: torch.zeros(3, n).int(), root_index=lambda n: torch.tensor(0)
        ),
        True,
    ),
    "own increment": (lambda i: graph(i, OwnIncrement), False),
    "own axis": (lambda i: graph(i, OwnAxis), False),
    "nested": (lambda i: graph(i, parts=lambda n: {"a": torch.rand(n)}), False),
    "own batch": (lambda i: graph(i, sub_batch=lambda n: torch.zeros(n + 1).long()), False),
    "typed": (lambda i: HeteroData({"a": {"pos": torch.rand(i + 1, 2)}}), False),
}


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, (Data, HeteroData)):
        assert_same([*map(vars, actual.stores)], [*map(vars, expected.stores)])
    elif isinstance(expected, dict):
        keys = [key for key in expected if key != "_parent"]
        assert [key for key in actual if key != "_parent"] == keys
        assert_same([actual[key] for key in keys], [expected[key] for key in keys])
    elif isinstance(expected, list):
        [assert_same(*pair) for pair in zip(actual, expected, strict=True)]
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    else:
        assert actual == expected


def is_fast_and_same(dataset, *args, **options):
    found = []
    for library in (torch_geometric.loader, frontgi_torch.loader):
        torch.manual_seed(0)
        loader = library.DataLoader(dataset, *args, **options)
        with operators_run() as ran:
            found.append([*loader])
        assert loader.dataset is dataset
    assert_same(*found[::-1])
    assert_same(*([batch.to_data_list() for batch in batches] for batches in found[::-1]))
    return "frontgi::_collate" in ran


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"follow_batch": ["edge_attr", "smiles"], "exclude_keys": ["x"]}]
)
def test_a_batch_equals_pygs_and_can_be_split_again(kind, options):
    make, is_fast = KINDS[kind]
    dataset = Graphs([*map(make, range(21))])
    assert is_fast_and_same(dataset, 4, True, **options) == is_fast
    assert is_fast_and_same(dataset.shuffle()[3:], 5, **options) == is_fast


def test_other_data_sets_and_transforms_are_collated_by_pyg():
    graphs = [*map(graph, range(9))]

    class Noisy(Graphs):
        def get(self, index):
            return super().get(index).apply(lambda x: x + 1, "x")

    for dataset in (graphs, Graphs(graphs, lambda data: data.apply(torch.neg, "x")), Noisy(graphs)):
        assert not is_fast_and_same(dataset, 4)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_and_samplers(context):
    dataset = Graphs([*map(graph, range(21))])
    options = {"sampler": DistributedSampler(dataset, 2, 1), "drop_last": True}
    assert is_fast_and_same(dataset, 4, **options)
    ours = frontgi_torch.loader.DataLoader(
        dataset, 4, num_workers=1, multiprocessing_context=context, **options
    )
    for actual, expected in zip(
        ours, torch_geometric.loader.DataLoader(dataset, 4, **options), strict=True
    ):
        assert_same(actual, pickle.loads(pickle.dumps(expected)))


def test_a_batch_shares_nothing_and_the_next_epoch_sees_an_edit():
    dataset = Graphs([*map(graph, range(9))])
    loader = frontgi_torch.loader.DataLoader(dataset, 9)
    next(iter(loader)).x.zero_()
    dataset._data.y += 1
    assert_same(next(iter(loader)), next(iter(torch_geometric.loader.DataLoader(dataset, 9))))
    assert dataset._data.x.all()


def test_every_name_is_offered_and_patch_reaches_pygs_class():
    assert all(hasattr(frontgi_torch.loader, name) for name in torch_geometric.loader.__all__)
    loader = torch_geometric.loader.DataLoader(Graphs([*map(graph, range(9))]), 4)
    with patch(), operators_run() as ran:
        batches = [*loader]
    assert "frontgi::_collate" in ran
    assert_same(batches, [*loader])
    with pytest.raises(IndexError):
        [*frontgi_torch.loader.DataLoader(loader.dataset, batch_sampler=[[0, 9]])]
