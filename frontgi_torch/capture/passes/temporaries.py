"""Lets large results that never leave the program take the pages of tensors that have died."""

from torch import fx

from frontgi_torch.capture.passes import nodes, spelling
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.page_pool import in_pool


def _may_resize(node: fx.Node) -> bool:
    """Whether the call may resize a tensor, which pooled memory does not allow."""
    return "out" in node.kwargs or spelling.name_of(node) in ("resize", "resize_as", "set")


def rewrite(graph: fx.Graph) -> None:
    if any(map(_may_resize, graph.nodes)):
        return
    ends = nodes.inputs_and_outputs(graph)
    for node in graph.nodes:
        is_ours = str(getattr(node.target, "__module__", "")).startswith("frontgi_torch.functional")
        if is_ours and not node.kwargs:
            results = [
                each for each in internals.leaves_of(nodes.value_of(node)) if each is not None
            ]
            if not any(nodes.escapes(each, ends) for each in results):
                node.target = in_pool(node.target)
