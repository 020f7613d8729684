"""Reads PyG's aggregators as the statistics that the kernels find."""

from typing import Any

from torch import Tensor
from torch_geometric.nn import aggr
from torch_geometric.nn.aggr.fused import FusedAggregation

from frontgi_torch.drop_ins import gate
from frontgi_torch.functional import messaging
from frontgi_torch.ops.standard import row_lengths

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_STATISTICS = REDUCTIONS | {aggr.VarAggregation: "var", aggr.StdAggregation: "std"}


def why_not_aggregator(module: Any, *classes: type) -> str:
    why = gate.why_not_module(module, *classes) or gate.why_not_methods(module, ("reduce",))
    return why and f"its aggregator {why}"


def _unscaled(module: Any) -> Any:
    return module.aggr if gate.class_of(module) is aggr.DegreeScalerAggregation else module


def _parts(module: Any) -> list[Any]:
    inner = _unscaled(module)
    return list(inner.aggrs) if gate.class_of(inner) is aggr.MultiAggregation else [inner]


def why_not_statistics(module: Any) -> str:
    """Plain if it is one of the six statistics, or a list of them, perhaps under PNA's scalers."""
    inner, parts = _unscaled(module), _parts(module)
    checks = [(module, aggr.DegreeScalerAggregation)] * (inner is not module)
    checks += [(inner, aggr.MultiAggregation)] * (parts[0] is not inner)
    checks += [(part, *_STATISTICS) for part in parts]
    variances = [part.var_aggr for part in parts if gate.class_of(part) is aggr.StdAggregation]
    checks += [(part, aggr.VarAggregation) for part in variances]
    for part, *classes in checks:
        if why := why_not_aggregator(part, *classes):
            return why
    if any(getattr(part, "semi_grad", False) for part in parts + variances):
        return "its aggregator has semi_grad"
    if parts[0] is not inner:  # on matrices, PyG runs a fused copy that it made at the start
        fused, names = inner.fused_aggr, [gate.class_of(part).__name__ for part in parts]
        if gate.why_not_module(fused, FusedAggregation) or list(fused.aggr_names) != names:
            return "its aggregators have been changed"
    return ""


def statistics_of(module: Any) -> list[str]:
    return [_STATISTICS.get(gate.class_of(part), "") for part in _parts(module)]


def combined(module: Any, outs: list[Tensor], rowptr: Tensor) -> Tensor:
    """What ``module`` gives, from its statistics."""
    inner = _unscaled(module)
    out = inner.combine(outs) if gate.class_of(inner) is aggr.MultiAggregation else outs[0]
    if inner is module:
        return out
    averages = module.avg_deg_lin, module.avg_deg_log
    return messaging.degree_scaled(out, row_lengths(rowptr), module.scaler, averages)
