"""Trains with DistributedDataParallel, then infers with the features sharded over the ranks.

torchrun --standalone --nproc-per-node 2 examples/distributed.py
"""

import os
import tempfile

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import GraphSAGE

import frontgi_torch

CLASSES, WIDTH = 4, 32


def communities(nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy features, and edges that stay within a class."""
    y, source = torch.arange(nodes) % CLASSES, torch.randint(nodes, (10 * nodes,))
    target = (source + CLASSES * torch.randint_like(source, nodes)) % nodes
    return (
        torch.eye(CLASSES, WIDTH)[y] + torch.randn(nodes, WIDTH),
        torch.stack([source, target]),
        y,
    )


def main() -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    device = "cuda" if on_gpus else "cpu"
    dist.init_process_group("nccl" if on_gpus else "gloo")
    model = frontgi_torch.convert(GraphSAGE(WIDTH, 64, 2, CLASSES)).to(device)
    parallel, optimiser = DistributedDataParallel(model), torch.optim.Adam(model.parameters(), 0.01)

    torch.manual_seed(dist.get_rank())  # each rank trains on graphs of its own
    for _ in range(60):
        x, edge_index, y = (part.to(device) for part in communities(400))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(parallel(x, edge_index), y).backward()
        optimiser.step()

    torch.manual_seed(99)  # all ranks infer on one graph
    x, edge_index, y = communities(100_000)
    with tempfile.TemporaryDirectory() as own_folder:
        folders = [own_folder]
        if dist.get_rank() == 0:
            np.save(f"{own_folder}/x.npy", x.numpy())
        dist.broadcast_object_list(folders)
        logits = frontgi_torch.infer(
            model,
            f"{folders[0]}/x.npy",
            edge_index.to(device),
            out=f"{folders[0]}/logits.npy",
            memory_budget=64 * 2**20,
            group=dist.group.WORLD,
        )
        if dist.get_rank() == 0:
            print(f"accuracy {(logits.argmax(1) == y).float().mean():.1%}")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
