"""The layers that sum their neighbours and multiply by a weight."""

from typing import List, Optional

import torch
from torch import Tensor

from frontgi_torch import ops
from frontgi_torch.functional.aggregation import propagate, spared_if_weights_train
from frontgi_torch.functional.argument_types import require_layer_types
from frontgi_torch.functional.by_row import linear, multiplies_in_float16, promoted
from frontgi_torch.ops import Dense, Edges
from frontgi_torch.ops.aggregate_update import can_share_backward, multiplied_first
from frontgi_torch.ops.core import cuda
from frontgi_torch.ops.core.huge_pages import is_eager
from frontgi_torch.ops.core.page_pool import pooled
from frontgi_torch.ops.core.tracing import is_plain_call

#: The least elements of a matrix whose rows a GPU pads inside a layer.
LEAST_PADDED = 1 << 22
#: The least width at which a CPU casts a layer whose input and result are both float32.
LEAST_WORTH_CASTS = 512


def _inner_product(x: Tensor, weight: Tensor, spare_x: bool, ignores_unread: bool) -> Tensor:
    """A product that stays within the layer."""
    if not torch.jit.is_scripting():
        return pooled(x, linear, x, Dense(weight), None, None, spare_x, ignores_unread)
    return linear(x, Dense(weight), None, None, spare_x, ignores_unread)


def _inner_hop(x: Tensor, edges: Edges) -> Tensor:
    if not torch.jit.is_scripting():
        return pooled(x, propagate, x, edges)
    return propagate(x, edges)


def _multiplies_first(x: Tensor, edges: Edges, dense: Dense) -> bool:
    """A linear reduction commutes with the weight, so it is done on the narrower side.

    A sampled block is the exception: it has far fewer targets than sources to multiply.
    """
    narrows = ops.is_linear(edges) and dense.weight.size(0) < dense.weight.size(1)
    if not narrows or multiplies_in_float16(x):
        return False
    if not is_plain_call():
        return True  # a captured program must not depend on the node counts
    # A first layer's input has no gradient, so backward need not gather if the aggregate is kept.
    is_kept = x.is_cuda and dense.weight.requires_grad and not x.requires_grad
    if is_kept and torch.is_grad_enabled() and dense.weight.size(1) <= 2 * dense.weight.size(0):
        return False
    return x.size(-2) <= 2 * edges.rowptr.size(0)


def _lacking_columns(x: Tensor, width: int) -> int:
    """What rows of ``width`` lack of whole 16-byte packets, where that repays the copies on a GPU.

    Its gathers then read packets, and cuBLAS has its fastest kernels only for such rows.
    """
    if not torch.jit.is_scripting():
        if cuda.is_eager_on_gpu(x) and x.shape[:-1].numel() * width >= LEAST_PADDED:
            is_cast = x.dtype != torch.float64 and torch.is_autocast_enabled("cuda")
            return -width % (8 if is_cast else 16 // x.element_size())
    return 0


def _padded(rows: Tensor, columns: int) -> Tensor:
    """With more columns of zeros, or with a negative count, fewer columns."""
    return rows if columns == 0 else torch.nn.functional.pad(rows, [0, columns])


def _padded_if_any(rows: Optional[Tensor], columns: int) -> Optional[Tensor]:
    return None if rows is None else _padded(rows, columns)


def _narrow_product(
    x: Tensor, weight: Tensor, spare_x: bool, extra: int, ignores_unread: bool = False
) -> Tensor:
    """A product that is gathered next, with ``extra`` columns of zeros."""
    if extra > 0:
        weight = torch.nn.functional.pad(weight, [0, 0, 0, extra])
    return _inner_product(x, weight, spare_x, ignores_unread)


def _after_product(
    product: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
) -> Tensor:
    """The last hop of a layer that has multiplied first, without the product's extra columns."""
    extra = 0 if torch.jit.is_tracing() else product.size(-1) - dense.weight.size(0)
    bias = _padded_if_any(dense.bias, extra)
    return _padded(propagate(product, edges, root, root_scale, bias, dense.activation), -extra)


def _other_than(x: Tensor, root: Optional[Tensor]) -> Optional[Tensor]:
    """None where the targets' features are ``x`` itself, which saves backward an addition."""
    if root is not None and root is x:
        return None
    return root


def _aggregate_first(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root: Optional[Tensor] = None,
    root_scale: Optional[Tensor] = None,
    root_weight: Optional[Tensor] = None,
    second: Optional[Dense] = None,
    spare_x: bool = True,
) -> Tensor:
    # Autocast would round x before the fused operator has reduced it.
    if x.dim() == 2 and (x.dtype == torch.float16 or not multiplies_in_float16(x)):
        x = spared_if_weights_train(x, edges)
        extra = _lacking_columns(x, x.size(1))
        if extra > 0 and (root is None or root.size(1) == x.size(1)):
            x, dense = _padded(x, extra), Dense(_padded(dense.weight, extra), *dense[1:])
            root, root_weight = _padded_if_any(root, extra), _padded_if_any(root_weight, extra)
        return ops.aggregate_update(x, edges, dense, root, root_scale, root_weight, second, spare_x)
    out = propagate(x, edges, None if root_scale is None else root, root_scale)
    out = linear(
        out, dense, None if root_weight is None else x if root is None else root, root_weight
    )
    return out if second is None else linear(out, second)


def gcn(x: Tensor, edges: Edges, dense: Dense, spare_x: bool = False) -> Tensor:
    """A GCN layer: multiplies by ``dense.weight``, aggregates, adds the bias and activates.

    With ``spare_x``, backward does not read ``x``, which may then be changed in place.
    """
    if not torch.jit.is_scripting():
        require_layer_types(edges, dense, x=x)
    commutes = ops.is_linear(edges) and not multiplies_in_float16(x)
    weights = edges.edge_weight
    if commutes and weights is not None and is_plain_call():
        commutes = not weights.requires_grad  # nothing is fused then, and x would need a copy
    if commutes and not _multiplies_first(x, edges, dense):
        return _aggregate_first(x, edges, dense, spare_x=spare_x)
    if not torch.jit.is_scripting():
        if not spare_x and can_share_backward(x, edges, dense.weight):
            return multiplied_first(x, edges, dense)
    extra = _lacking_columns(x, dense.weight.size(0))
    return _after_product(_narrow_product(x, dense.weight, spare_x, extra), edges, dense)


def promoted_gcn(x: Tensor, edges: Edges, dense: Dense, spare_x: bool = False) -> Tensor:
    """``gcn`` in at least the dtype of ``x``, for a peer whose result is so even under autocast.

    On a CPU, the casts to 16 bits and back take longer than they save any but a wide product.
    """
    if not torch.jit.is_scripting():
        if is_eager(x) and x.is_cpu and torch.is_autocast_enabled("cpu") and not cuda.is_on_gpu(x):
            is_narrow = min(dense.weight.shape) < LEAST_WORTH_CASTS
            if is_narrow and x.dtype == dense.weight.dtype == torch.float32:
                with torch.autocast("cpu", enabled=False):
                    return gcn(x, edges, dense, spare_x)
    return promoted(gcn(x, edges, dense, spare_x), x)


def sgc(x: Tensor, edges: Edges, dense: Dense, hops: int) -> Tensor:
    """An SGC layer: aggregates ``hops`` times, and then applies ``dense``."""
    if not torch.jit.is_scripting():
        require_layer_types(edges, dense, x=x)
    if hops <= 0:
        return linear(x, dense)
    first = _multiplies_first(x, edges, dense)
    if first:
        x = _narrow_product(x, dense.weight, True, _lacking_columns(x, dense.weight.size(0)))
    for _ in range(hops - 1):
        x = _inner_hop(x, edges)
    if first:
        return _after_product(x, edges, dense)
    return _aggregate_first(x, edges, dense)


def sage(
    x: Tensor,
    edges: Edges,
    dense: Dense,
    root_weight: Optional[Tensor],
    root: Optional[Tensor] = None,
) -> Tensor:
    """A GraphSAGE layer: ``aggregate(x) @ dense.weight.T + root @ root_weight.T + dense.bias``.

    ``root`` holds the targets' own features, and defaults to ``x``.
    """
    if not torch.jit.is_scripting():
        require_layer_types(edges, dense, x=x, root_weight=root_weight, root=root)
    if root_weight is None:
        return sgc(x, edges, dense, 1)
    root = _other_than(x, root)
    if not _multiplies_first(x, edges, dense):
        return _aggregate_first(x, edges, dense, root, None, root_weight)
    if not torch.jit.is_scripting():
        if root is None and can_share_backward(x, edges, root_weight):
            return multiplied_first(x, edges, dense, root_weight)
    extra = _lacking_columns(x, dense.weight.size(0))
    own = _narrow_product(x if root is None else root, root_weight, False, extra)
    spare_x = root is not None or not root_weight.requires_grad
    product = _narrow_product(x, dense.weight, spare_x, extra, True)
    return _after_product(product, edges, dense, own, x.new_ones(1))


def gin(
    x: Tensor,
    edges: Edges,
    mlp: List[Dense],
    root_scale: Optional[Tensor],
    root: Optional[Tensor] = None,
) -> Tensor:
    """A GIN layer: applies each of ``mlp`` in turn to ``aggregate(x) + root_scale * root``.

    ``root`` holds the targets' own features, and defaults to ``x``. ``root_scale`` is GIN's ``1 + eps``.
    """
    root = _other_than(x, root)
    if len(mlp) == 0:
        return propagate(x, edges, root, root_scale)
    first, done = mlp[0], 1
    if not torch.jit.is_scripting():
        require_layer_types(edges, first, x=x, root_scale=root_scale, root=root)
    if _multiplies_first(x, edges, first):
        extra = _lacking_columns(x, first.weight.size(0))
        if root is not None:
            root = _narrow_product(root, first.weight, True, extra)
        product = _narrow_product(x, first.weight, True, extra)
        out = _after_product(product, edges, first, root, root_scale)
    elif len(mlp) == 1:
        out = _aggregate_first(x, edges, first, root, root_scale)
    else:
        out, done = _aggregate_first(x, edges, first, root, root_scale, None, mlp[1]), 2
    for dense in mlp[done:]:
        out = linear(out, dense)
    return out
