"""Rewrites of a captured graph. Each is exact up to rounding, and keeps the order of its effects."""

from torch import fx

from frontgi_torch.capture.passes import chains, conversions, messages, temporaries


def rewrite(module: fx.GraphModule) -> None:
    for each in (messages, conversions, chains, temporaries):
        each.rewrite(module.graph)
    module.graph.lint()
    module.recompile()
