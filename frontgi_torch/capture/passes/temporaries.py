"""Lets large results that never leave the program take the pages of tensors that have died."""

from torch import fx

from frontgi_torch.capture.passes import nodes
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.page_pool import in_pool


def rewrite(graph: fx.Graph) -> None:
    ends = nodes.inputs_and_outputs(graph)
    for node in graph.nodes:
        is_ours = str(getattr(node.target, "__module__", "")).startswith("frontgi_torch.functional")
        results = [each for each in internals.leaves_of(nodes.value_of(node)) if each is not None]
        # A change in place may be a resize, which such memory does not allow.
        if is_ours and not node.kwargs:
            if not any(nodes.escapes(each, ends) or nodes.was_changed(each) for each in results):
                node.target, node.args = in_pool, (node.target, *node.args)
