"""Several ranks on loopback give what one process gives. Each rank runs this file as a program."""

import copy
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg
from support import ROOT, assert_near, messy_edges, star_edges
from test_infer import MODELS, NODES, SMALL, WIDTH, plain
from torch import nn

from frontgi_torch import convert, infer
from frontgi_torch.inference import schedule, stores
from frontgi_torch.nn import GAT, GCNConv, GINConv, GravNetConv, SAGEConv, SGConv

pytestmark = pytest.mark.cpu_only


def sharded_inference(folder):
    x, world = torch.randn(NODES, WIDTH), dist.group.WORLD
    edge_index = torch.cat([messy_edges(NODES), star_edges(NODES - 1)], 1)
    if dist.get_rank() == 0:
        np.save(folder / "x.npy", x)
    dist.barrier()
    widths, read = set(), schedule.Stored.read

    def noting(stored, *args):
        widths.add(stored.store.array.shape[1] if isinstance(stored.store, stores.Mapped) else 0)
        return read(stored, *args)

    schedule.Stored.read = noting
    models = [convert(MODELS[name]()) for name in ("GCN", "SAGE min", "GIN", "own module")]
    models += [GAT(WIDTH, 6, 2, heads=3, v2=v2) for v2 in (False, True)]
    models += [convert(pyg.GENConv(WIDTH, 7), capture=False)]
    for model in [*models, SGConv(WIDTH, 1, K=2)]:  # the last has fewer columns than ranks
        expected, files = (
            plain(model, x, edge_index),
            {"out": folder / "out.npy", "memory_budget": SMALL},
        )
        assert_near(infer(model, x, edge_index, group=world), expected, 256)
        assert_near(infer(model, x, edge_index, nodes=[5], group=world), expected[[5]], 4096)
        assert_near(infer(model, folder / "x.npy", edge_index, group=world, **files), expected, 256)
    assert max(widths) <= -(-32 // world.size())


def disagreements(folder):
    rank, world = dist.get_rank(), dist.group.WORLD
    x, edge_index, model = torch.randn(NODES, WIDTH), messy_edges(NODES), convert(MODELS["GCN"]())
    call = partial(infer, model=model, x=x, graph=edge_index, group=world)
    trained = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
    trained(x + rank, edge_index).sum().backward()  # each rank's batch norm has its own statistics
    for arguments, name in [
        ({"model": trained.module}, "buffers"),
        ({"model": trained}, "buffers"),
        ({"model": [model, nn.LeakyReLU(0.1 * rank)]}, "model"),
        ({"x": torch.ones(NODES + rank, WIDTH)}, "x"),
        ({"x": x.index_fill(0, torch.tensor(NODES - 1), rank)}, "x"),
        ({"graph": edge_index.flip(0) if rank else edge_index}, "graph"),
        ({"edge_weight": torch.full((edge_index.size(1),), 1.0 + rank)}, "edge_weight"),
        ({"nodes": [1, 2] if rank else [2, 1]}, "nodes"),
        ({"out": folder / f"own{rank}.npy"}, "out"),
    ]:
        with pytest.raises(ValueError, match=rf"same arguments.* {name}\b"):
            call(**arguments)
    assert not list(folder.glob("own*"))

    with pytest.raises((IndexError, RuntimeError), match=f"nodes has node {NODES}"):
        call(nodes=[NODES if rank == 1 else 0])
    with pytest.raises((ValueError, RuntimeError), match="calls roll"):
        call(model=[model, lambda h: h.roll(1, int(rank > 0))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np.lib.format, "write_array_header_1_0", lambda *_: os.write(-1, b""))
        with pytest.raises((OSError, RuntimeError), match="Bad file descriptor"):
            call(out=folder / "failed.npy")
    assert_near(call(), plain(model, x, edge_index), 256)  # the ranks are still in step


class EveryLayer(nn.Module):
    def __init__(self):
        super().__init__()
        gin = GINConv(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)), train_eps=True)
        self.convs = nn.ModuleList([GCNConv(8, 8), SAGEConv(8, 8), gin, SGConv(8, 8, K=2)])
        self.gravnet = GravNetConv(8, 3, 3, 6, k=5)

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = x + conv(x, edge_index).tanh()
        return self.gravnet(x).square().mean()


def data_parallel_training():
    alone, shared = EveryLayer().double(), EveryLayer().double()
    shared.load_state_dict(alone.state_dict())
    parallel = nn.parallel.DistributedDataParallel(shared)
    optimiser = torch.optim.SGD([*alone.parameters(), *shared.parameters()], 0.01)
    for _ in range(3):
        sizes = range(40, 40 + dist.get_world_size())
        batches = [(torch.randn(nodes, 8).double(), messy_edges(nodes)) for nodes in sizes]
        optimiser.zero_grad()
        parallel(*batches[dist.get_rank()]).backward()
        torch.stack([alone(*batch) for batch in batches]).mean().backward()
        assert all(parameter.grad.any() for parameter in shared.gravnet.lin_h.parameters())
        optimiser.step()
    torch.testing.assert_close(shared.state_dict(), alone.state_dict())


def losing_a_rank(folder):
    if dist.get_rank() == 1:
        stores.Spilled.append = lambda *_: os._exit(9)
    arguments = (GCNConv(WIDTH, WIDTH), torch.randn(NODES, WIDTH), messy_edges(NODES))
    infer(*arguments, out=folder / "out.npy", memory_budget=SMALL, group=dist.group.WORLD)


def start_ranks(ranks, folder, *steps):
    """Without torchrun, which would itself end the others when one dies."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(ROOT),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), str(ranks), folder, *steps],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    try:
        return [(process.communicate(timeout=200)[1], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("ranks", [2, 3])
def test_inference_and_training_match_one_process(ranks, tmp_path):
    for errors, code in start_ranks(ranks, tmp_path, "match"):
        assert code == 0, errors


def test_a_rank_that_dies_fails_the_others_and_leaves_no_result(tmp_path):
    (first, first_code), (_, dead_code), (_, last_code) = start_ranks(3, tmp_path, "die")
    assert dead_code == 9
    assert 0 not in (first_code, last_code)
    assert "Connection" in first
    assert {path.name for path in tmp_path.iterdir()} <= {"meeting"}


if __name__ == "__main__":
    rank, ranks, folder, step = *map(int, sys.argv[1:3]), Path(sys.argv[3]), sys.argv[4]
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    if step == "die":
        losing_a_rank(folder)
    sharded_inference(folder)
    disagreements(folder)
    data_parallel_training()
    dist.destroy_process_group()
