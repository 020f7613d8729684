"""Rewrites of a captured graph. Each is exact up to rounding, and keeps the order of its effects."""

from torch import fx

from frontgi_torch.capture.passes import (
    chains,
    conversions,
    formulas,
    messages,
    products,
    scatters,
    temporaries,
)


def rewrite(module: fx.GraphModule, is_recorded: bool) -> None:
    """A graph that export or ``infer`` records may hold only public operators, and so no formula."""
    graph = module.graph
    scatters.rewrite(graph)
    if not is_recorded:
        products.rewrite(graph)
    messages.rewrite(graph, is_recorded)
    if not is_recorded:
        formulas.rewrite(graph)
    for each in (conversions, chains, temporaries):
        each.rewrite(graph)
    graph.lint()
    module.recompile()
