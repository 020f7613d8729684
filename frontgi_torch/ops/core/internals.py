"""The private names of torch that the operators and the gate use. Every supported torch has them."""

from collections.abc import Callable
from pkgutil import resolve_name as _private
from typing import Any

import torch

# For autograd kernels.
SingleLevelFunction = _private("torch.autograd.function:_SingleLevelFunction")
allow_single_level = _private("torch._functorch.utils:enable_single_level_autograd_function")
below_autograd = _private("torch._C:_AutoDispatchBelowAutograd")
any_requires_grad = _private("torch._C:_any_requires_grad")
in_transform = _private("torch._C:_are_functorch_transforms_active")
backward_pass = _private("torch._C:_current_graph_task_id")
FOR_COMPILED_AUTOGRAD = {
    "_compiled_autograd_key": staticmethod(
        _private("torch.autograd:Function._compiled_autograd_key")
    )
}

# For telling an ordinary eager call from one that is watched or captured.
saved_tensor_hooks = _private("torch._C:_autograd._top_saved_tensors_default_hooks")
forward_mode_is_allowed = _private("torch._C:_is_fwd_grad_enabled")
count_dispatch_modes = _private("torch._C:_len_torch_dispatch_stack")
is_legacy_batched = _private("torch._C:_functorch.is_legacy_batchedtensor")
count_function_modes = _private("torch._C:_len_torch_function_stack")
function_modes = _private("torch.overrides:_get_current_function_mode_stack")
has_global_hooks = _private("torch.nn.modules.module:_has_any_global_hook")
is_jit_tracing = _private("torch._C:_is_tracing")
_dispatch_mode = _private("torch._C:_get_dispatch_mode")
_FAKE = _private("torch._C:_TorchDispatchModeKey.FAKE")

# For a captured program's calls.
is_symbolic_tracing = _private("torch.fx._symbolic_trace:is_fx_symbolic_tracing")
frame_callback = _private("torch._C:_dynamo.eval_frame.get_eval_frame_callback")
without_autocast = _private("torch._C:_DisableAutocast")
map_only = _private("torch.utils._pytree:tree_map_only")
leaves_of = _private("torch.utils._pytree:tree_leaves")

# For keeping Dynamo out of a function.
outside_dynamo = _private("torch:_disable_dynamo")
_frames = _private("torch._C:_dynamo.eval_frame")

# For comparing dropout's draws without touching the default generator.
dropout_with_generator = _private("torch:_fused_dropout")

# A view that autograd takes for a new tensor.
unsafe_view = torch.ops.aten._unsafe_view

# For the check of a GPU against the CPU.
DispatchMode = _private("torch.utils._python_dispatch:TorchDispatchMode")

# For ``patch``.
sparse_product = torch.ops.aten._sparse_mm
scoped_library = _private("torch.library:_scoped_library")

# For export.
FunctionalTensorMode = _private("torch._subclasses.functional_tensor:FunctionalTensorMode")
ModuleProxy = _private("torch.fx.experimental.proxy_tensor:_AttrProxy")
register_namedtuple = _private("torch.utils._pytree:_register_namedtuple")
dispatch_key = _private("torch._C:_parse_dispatch_key")
check_size = _private("torch:_check")
assert_async = _private("torch:_assert_async")
script_overload = _private("torch.jit:_overload_method")

#: The tensor types that add no behaviour of their own: the ordinary ones, and those of tracing.
PLAIN_TENSORS = [
    torch.Tensor,
    torch.nn.Parameter,
    _private("torch._subclasses.fake_tensor:FakeTensor"),
    _private("torch._subclasses.functional_tensor:FunctionalTensor"),
]

#: The torch function modes that change no result: the default device's, and those of export.
NEUTRAL_MODES = {
    ("torch.utils._device", "DeviceContext"),
    ("torch.export._safeguard", "AutogradStateOpsFailSafeguard"),
    ("torch._export.non_strict_utils", "_NonStrictTorchFunctionHandler"),
    ("torch.fx.experimental.proxy_tensor", "PreDispatchTorchFunctionMode"),
    ("torch.fx.experimental.proxy_tensor", "TorchFunctionMetadataMode"),
}

#: The attributes in which a module keeps the hooks that run when it is called.
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def never_compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """For a kernel in Python, which the user's compiler would enter from the dispatcher."""
    skip = _frames._FrameAction.SKIP
    _frames.set_code_exec_strategy(kernel.__code__, _frames._FrameExecStrategy(skip, skip))
    return kernel


def in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def has_fake_mode() -> bool:
    return _dispatch_mode(_FAKE) is not None


def version_of(tensor: torch.Tensor) -> int:
    """It rises when torch changes the tensor in place, except in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def versions_of(tensors: Any, places: list[int]) -> list[int]:
    return [tensors[at]._version for at in places]


def entries_of(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A COO matrix's indices and values as they are stored, without gradients."""
    return matrix._indices(), matrix._values()


def arguments_of(op: Any) -> list[Any]:
    """The entries of an operator's schema, each with a name and perhaps a default."""
    return op.default._schema.arguments


def add_tag(op: Any, tag: Any) -> None:
    """The stable ABI takes no tags before torch 2.12. The compiler reads them from Python."""
    op._tags = [*op.tags, tag]


def by_its_parts(op: Any, *args: Any) -> Any:
    """Torch's own kernel of a composite operator."""
    return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args)


#: Makes a ``DataLoader``'s iterator, whatever its class has put in place of that method.
new_iterator = torch.utils.data.DataLoader._get_iterator
