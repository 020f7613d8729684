"""Tells torch's ``FlopCounterMode`` of the matrix products inside the operators."""

from typing import Any

from torch.utils.flop_counter import register_flop_formula

from frontgi_torch.ops.core.library import call_type, native

_WEIGHTS = ("weight", "root_weight", "second_weight")


def _of_dense_layers(name: str) -> Any:
    def formula(*shapes: Any, out_shape: Any) -> int:
        call = call_type(name)(*shapes)
        weights = filter(None, [getattr(call, weight, None) for weight in _WEIGHTS])
        return 2 * out_shape[0] * sum(outputs * inputs for outputs, inputs in weights)

    return formula


register_flop_formula(native.update)(_of_dense_layers("update"))
register_flop_formula(native.aggregate_update)(_of_dense_layers("aggregate_update"))
register_flop_formula(native.weight_gradient)(lambda grad, x, out_shape: 2 * grad.numel() * x[1])
