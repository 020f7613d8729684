"""Drop-in replacements for layers of ``torch_geometric.nn``."""

from frontgi_torch.nn.gcn_conv import GCNConv
from frontgi_torch.nn.gin_conv import GINConv
from frontgi_torch.nn.sage_conv import SAGEConv
from frontgi_torch.nn.sg_conv import SGConv

__all__ = ["GCNConv", "GINConv", "SAGEConv", "SGConv"]
