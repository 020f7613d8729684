"""The searches of torch_cluster, which take the arguments that PyG's do."""

from typing import Optional, Union

from torch import Tensor

from frontgi_torch.points import clouds
from frontgi_torch.points.clouds import nearest
from frontgi_torch.points.neighbours import knn, knn_graph, radius, radius_graph

__all__ = ["fps", "knn", "knn_graph", "nearest", "radius", "radius_graph"]


def fps(
    src: Tensor,
    batch: Optional[Tensor] = None,
    ratio: Union[Tensor, float, None] = None,
    random_start: bool = True,
    batch_size: Optional[int] = None,
) -> Tensor:
    return clouds.fps(src, batch, 0.5 if ratio is None else ratio, random_start, batch_size)
