"""Inference layer by layer: on chosen nodes, within a memory budget, or over several processes."""

from frontgi_torch.inference.infer import infer

__all__ = ["infer"]
