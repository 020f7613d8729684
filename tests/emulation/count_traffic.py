"""What a training step of a gated layer and a link decoder writes and multiplies on a GPU, as JSON.

It needs the environment that ``emulation`` describes.
"""

import copy
import json

import torch
import torch_geometric.nn as pyg
from support import messy_edges
from torch.profiler import ProfilerActivity, profile

import frontgi_torch
from emulation import emulated, library, take_events

ATOMIC = ("aten::scatter_add_", "aten::index_add_", "aten::_index_put_impl_")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.CGConv(32, dim=4)

    def forward(self, x, edge_index, edge_attr):
        z = self.conv(x, edge_index, edge_attr)
        return (z[edge_index[0]] * z[edge_index[1]]).sum(-1)


def traffic(model, *inputs):
    model(*inputs)
    take_events()
    with profile(
        activities=[ProfilerActivity.CPU], profile_memory=True, with_flops=True
    ) as profiler:
        out = model(*inputs)
        grads = torch.autograd.grad(out.sum(), [inputs[0], *model.parameters()])
    events = profiler.events()
    return (out, grads), {
        "bytes": sum(max(event.self_cpu_memory_usage, 0) for event in events),
        "multiplications": sum(event.flops for event in events if event.name.endswith("mm")),
        "atomic sums": sum(event.name in ATOMIC for event in events),
        "passes": take_events().count("run_tiles"),
    }


library().set_full_size(True)
torch.manual_seed(0)
edge_index = messy_edges(100, edges=1500)
given = (
    torch.randn(100, 32).double().requires_grad_(),
    edge_index,
    torch.rand(edge_index.size(1), 4).double(),
)
stock = Model().double()
with emulated():
    found = [
        traffic(each, *given)
        for each in (stock, frontgi_torch.convert(copy.deepcopy(stock), capture=True))
    ]
torch.testing.assert_close(found[0][0], found[1][0])
print(json.dumps([counts for _, counts in found]))
