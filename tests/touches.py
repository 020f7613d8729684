"""The ways in which users touch a model. Each runs against every drop-in, beside the stock layer.

A touch is ``touch(layer, stock_class, patch)``. It changes the layer, or the process through
``patch``, which undoes that afterwards. It may return a context in which to call the layer.
"""

import functools
import sys

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

LINEARS = (nn.Linear, pyg.Linear)
STAGES = (
    "forward",
    "propagate",
    "message",
    "aggregate",
    "update",
    "_lift",
    "edge_update",
    "edge_updater",
)
TOUCHES = {}


def touch(function, name=None):
    TOUCHES[name or function.__name__.replace("_", " ")] = function
    return function


def parts(layer, *classes):
    return [module for module in layer.modules() if isinstance(module, classes)]


def replace(layer, classes, make):
    for parent in list(layer.modules()):
        for name, child in parent.named_children():
            if isinstance(child, classes):
                setattr(parent, name, made := make(child))
                made.train(child.training)


def replace_linears(layer, make):
    replace(layer, LINEARS, lambda old: make(*old.weight.shape[::-1]).to(old.weight))


def bent(function):
    """Carries the original's name, as careful patches do, and changes its result."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return tree_map(lambda out: out.tanh() + 0.1, function(*args, **kwargs))

    return wrapper


@touch
def nothing(layer, stock, patch):
    pass


# Replace.


@touch
def linears_with_a_bias(layer, stock, patch):
    replace_linears(layer, nn.Linear)


@touch
def linears_without_a_bias(layer, stock, patch):
    replace_linears(layer, functools.partial(nn.Linear, bias=False))


@touch
def networks_for_linears(layer, stock, patch):
    replace_linears(layer, lambda i, o: nn.Sequential(nn.Linear(i, 5), nn.Tanh(), nn.Linear(5, o)))


@touch
def lora(layer, stock, patch):
    loralib = pytest.importorskip("loralib")
    replace_linears(layer, functools.partial(loralib.Linear, r=2, lora_dropout=0.3))
    for linear in parts(layer, loralib.Linear):
        nn.init.normal_(linear.lora_B)


@touch
def biases_that_broadcast(layer, stock, patch):
    for module in [layer, *parts(layer, *LINEARS)]:
        if torch.is_tensor(getattr(module, "bias", None)):
            module.bias = nn.Parameter(module.bias[:1].detach())


@touch
def eps_for_each_channel(layer, stock, patch):
    if hasattr(layer, "eps"):
        layer.eps = nn.Parameter(torch.rand(8).to(layer.eps))


@touch
def other_activations_and_norms(layer, stock, patch):
    replace(layer, nn.ReLU, lambda old: nn.ELU())
    replace(layer, nn.BatchNorm1d, lambda old: nn.LayerNorm(old.num_features).to(old.weight))


@touch
def norms_without_statistics(layer, stock, patch):
    for norm in parts(layer, nn.BatchNorm1d):
        norm.running_mean = norm.running_var = None


@touch
def parts_in_the_other_mode(layer, stock, patch):
    for module in parts(layer, nn.BatchNorm1d, nn.Dropout):
        module.train(not layer.training)


@touch
def another_aggregator(layer, stock, patch):
    if hasattr(layer, "aggr_module") and not isinstance(layer.aggr, list):
        layer.aggr_module = (
            pyg.aggr.MinAggregation() if layer.training else pyg.aggr.VarAggregation()
        )


# Patch.

for stage in STAGES:

    def on_the_instance(layer, stock, patch, stage=stage):
        if hasattr(layer, stage):
            setattr(layer, stage, bent(getattr(layer, stage)))

    def on_the_stock_class(layer, stock, patch, stage=stage):
        if hasattr(stock, stage):
            patch.setattr(stock, stage, bent(getattr(stock, stage)))

    touch(on_the_instance, f"{stage} on the instance")
    touch(on_the_stock_class, f"{stage} on the stock class")

for kind, classes in {
    "linear": LINEARS,
    "ReLU": (nn.ReLU, nn.LeakyReLU),
    "norm": (nn.BatchNorm1d,),
    "PyG's norm": (pyg.BatchNorm,),
    "dropout": (nn.Dropout,),
    "container": (nn.Sequential, pyg.MLP),
    "aggregator": (pyg.aggr.SumAggregation, pyg.aggr.MeanAggregation, pyg.aggr.MaxAggregation),
}.items():

    def on_the_class(layer, stock, patch, classes=classes, method="forward"):
        for cls in classes:
            patch.setattr(cls, method, bent(getattr(cls, method)))

    def on_each_instance(layer, stock, patch, classes=classes):
        for module in parts(layer, *classes):
            module.forward = bent(module.forward)

    def forward_hook(layer, stock, patch, classes=classes):
        for module in parts(layer, *classes):
            module.register_forward_hook(lambda module, args, out: out.tanh() + 0.1)

    def backward_hook(layer, stock, patch, classes=classes):
        for module in parts(layer, *classes):
            module.register_full_backward_pre_hook(lambda module, grads: (3 * grads[0],))

    touch(on_the_class, f"{kind}'s forward on the class")
    touch(functools.partial(on_the_class, method="__call__"), f"{kind}'s __call__ on the class")
    touch(on_each_instance, f"{kind}'s forward on the instance")
    touch(forward_hook, f"{kind}'s forward hook")
    touch(backward_hook, f"{kind}'s backward hook")

for name in ("linear", "batch_norm", "dropout", "leaky_relu"):
    touch(
        lambda layer, stock, patch, name=name: patch.setattr(F, name, bent(getattr(F, name))),
        f"F.{name} patched",
    )

for name in ("relu", "batch_norm"):
    touch(
        lambda layer, stock, patch, name=name: patch.setattr(
            torch, name, bent(getattr(torch, name))
        ),
        f"torch.{name} patched",
    )


@touch
def one_class_given_anothers_forward(layer, stock, patch):
    patch.setattr(nn.ReLU, "forward", nn.Tanh.forward)


@touch
def normalisation_patched(layer, stock, patch):
    home = sys.modules[stock.__module__]
    if original := getattr(home, "gcn_norm", None):
        patch.setattr(
            home, "gcn_norm", lambda *a, **k: (original(*a, **k)[0], original(*a, **k)[1] / 2)
        )


@touch
def softmax_patched(layer, stock, patch):
    home = sys.modules[stock.__module__]
    for name in {"softmax", "edge_softmax"} & {*vars(home)}:
        patch.setattr(home, name, bent(getattr(home, name)))


# Hook.

for stage in ("propagate", "message", "aggregate", "edge_update"):

    def stage_hook(layer, stock, patch, stage=stage):
        if register := getattr(layer, f"register_{stage}_forward_hook", None):
            register(lambda layer, args, out: out.tanh() + 0.1)

    touch(stage_hook, f"hook on {stage}")


@touch
def global_hook(layer, stock, patch):
    return nn.modules.module.register_module_forward_hook(
        lambda module, args, out: out + 0.1 if torch.is_tensor(out) else None
    )


@touch
def hooks_on_the_weights(layer, stock, patch):
    for parameter in layer.parameters():
        parameter.register_hook(lambda grad: 2 * grad)


class BentProducts(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        return out.tanh() if function in (F.linear, torch.matmul, F.relu) else out


@touch
def function_mode(layer, stock, patch):
    return BentProducts()


@touch
def default_device(layer, stock, patch):
    return torch.device(torch.get_default_device())


# Prune, quantise, parametrise and share.


def weighted_modules(layer):
    return parts(layer, *LINEARS) or [layer] * hasattr(layer, "weight")


@touch
def pruned(layer, stock, patch):
    for module in weighted_modules(layer):
        prune.l1_unstructured(module, "weight", 0.5)


@touch
def pruned_and_stored_sparse(layer, stock, patch):
    for linear in parts(layer, *LINEARS):
        linear.weight = nn.Parameter(linear.weight.relu().detach().to_sparse_csr(), False)
    return torch.no_grad()


@touch
def quantised_by_torchao(layer, stock, patch):
    pytest.importorskip("torchao")
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    replace_linears(layer.float(), nn.Linear)
    quantize_(layer, Int8WeightOnlyConfig())
    return torch.no_grad()


class Rounding(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            if function in (F.linear, torch.matmul):
                args = (args[0], args[1].round(decimals=1), *args[2:])
            return function(*args, **kwargs or {})


@touch
def weights_of_a_subclass(layer, stock, patch):
    for module in weighted_modules(layer):
        weight = module.weight.detach().as_subclass(Rounding)
        del module.weight
        module.weight = weight


@touch
def parametrised(layer, stock, patch):
    for module in weighted_modules(layer):
        parametrize.register_parametrization(module, "weight", nn.Tanh())


@touch
def spectral_norm(layer, stock, patch):
    for module in weighted_modules(layer):
        parametrizations.spectral_norm(module)
        module.parametrizations.weight.original.data.normal_()  # so that each iteration shows


@touch
def shared_and_transposed_weights(layer, stock, patch):
    first = {}
    for module in weighted_modules(layer):
        transposed = nn.Parameter(module.weight.detach().mT.contiguous().mT)
        module.weight = first.setdefault(module.weight.shape, transposed)


@touch
def shared_modules(layer, stock, patch):
    first = {}
    replace(layer, LINEARS, lambda old: first.setdefault((old.weight.shape, old.bias is None), old))


@touch
def frozen_but_for_the_first(layer, stock, patch):
    for parameter in list(layer.parameters())[1:]:
        parameter.requires_grad_(False)


@touch
def in_place_activations(layer, stock, patch):
    for activation in parts(layer, nn.ReLU):
        activation.inplace = True
