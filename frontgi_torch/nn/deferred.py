"""Stands in for ``x_j`` while a layer's own ``message`` runs, and notes what is done to it.

Whatever does not fit a kernel is done for real at that point, so the method runs once in any case.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from frontgi_torch.fusion import gate


class Form(NamedTuple):
    """``scale * activation(x_j + edge)``, or with ``x_j * edge``. Or else ``x_i``, or ``x_j - x_i``."""

    rows: str = "x_j"
    edge: Optional[Tensor] = None  # [edges, heads], or as wide as x_j
    multiplies: bool = False
    activation: str = "none"
    alpha: float = 0.0
    scale: Optional[Tensor] = None

    @property
    def is_bare(self) -> bool:
        return self.rows == "x_j" and self.edge is None and self.activation == "none"


def _activation(name: str, alpha: Any = None, **options: Any) -> Optional[tuple[str, float]]:
    if name == "gelu":
        return {"none": ("gelu", 0.0), "tanh": ("gelu_tanh", 0.0)}.get(
            options.get("approximate", "none")
        )
    defaults = {"relu": 0.0, "silu": 0.0, "leaky_relu": 0.01, "elu": 1.0}
    alpha = options.get("negative_slope", defaults.get(name) if alpha is None else alpha)
    return (name, float(alpha)) if name in defaults and type(alpha) in (int, float) else None


class Deferred:
    def __init__(
        self, form: Optional[Form], shape: tuple[int, ...], like: Tensor, make: Callable[[], Tensor]
    ) -> None:
        """``like`` has its dtype and device. Without a ``form``, it can only be made for real."""
        self.form, self.shape, self.like, self.real = form, torch.Size(shape), like, cache(make)
        self.dtype, self.device = like.dtype, like.device

    def size(self, dim: Optional[int] = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    def relu(self) -> Any:
        return _apply("relu", torch.relu, self)

    def __mul__(self, other: Any) -> Any:
        return _apply("mul", operator.mul, self, other)

    def __rmul__(self, other: Any) -> Any:
        return _apply("mul", operator.mul, other, self)

    def __add__(self, other: Any) -> Any:
        return _apply("add", operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return _apply("add", operator.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _apply("sub", operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return _apply("sub", operator.sub, other, self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if not (options.pop("inplace", False) and isinstance(args[0], cls)):
            return _apply(func.__name__.strip("_"), func, *args, **options)
        changed = _apply(func.__name__, func, *args, **options)
        if not isinstance(changed, cls):
            changed = cls(None, args[0].shape, args[0].like, partial(lambda real: real, changed))
        vars(args[0]).update(vars(changed))
        return args[0]

    def _by_edge(self, other: Any) -> Optional[Tensor]:
        """``other`` as ``[edges, heads]``, if it has one number for each run of adjacent columns."""
        if gate.why_not_tensor(other) or other.dim() != self.dim() or other.device != self.device:
            return None
        axes = self.dim()
        while axes > 1 and other.size(axes - 1) == 1:
            axes -= 1
        fits = other.shape[:axes] == self.shape[:axes]
        return other.reshape(self.shape[0], math.prod(self.shape[1:axes])) if fits else None

    def _after(self, name: str, others: list[Any], options: dict[str, Any]) -> Optional[Form]:
        form = self.form
        if form is None or form.rows != "x_j":
            return None
        if name not in ("mul", "add", "sub"):
            found = _activation(name, *others[:1], **options)
            is_open = form.activation == "none" and form.scale is None and len(others) < 2
            return form._replace(activation=found[0], alpha=found[1]) if found and is_open else None
        if options or len(others) != 1:
            return None
        if name == "sub":
            is_target = isinstance(others[0], Deferred) and others[0].form == Form("x_i")
            is_alike = is_target and (others[0].shape, others[0].dtype) == (self.shape, self.dtype)
            return Form("x_j - x_i") if is_alike and form.is_bare and form.scale is None else None
        if (operand := self._by_edge(others[0])) is None:
            return None
        if name == "mul" and operand.size(1) == 1 and form.scale is None:
            return form._replace(scale=operand[:, 0])
        if name == "mul":
            return form._replace(edge=operand, multiplies=True) if form.is_bare else None
        is_whole = operand.size(1) == math.prod(self.shape[1:])
        return (
            form._replace(edge=operand)
            if is_whole and form.is_bare and form.scale is None
            else None
        )


def _apply(name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    makers = [
        part.real if isinstance(part, Deferred) else partial(lambda a: a, part) for part in args
    ]

    def make() -> Tensor:
        return function(*[maker() for maker in makers], **options)

    commutes = name in ("mul", "add") and not isinstance(args[0], Deferred)
    first, *others = args[::-1] if commutes else args
    form = first._after(name, others, options) if isinstance(first, Deferred) else None
    if form is None:
        return make()
    wider = [part for part in others if isinstance(part, Tensor)]
    dtype = torch.promote_types(first.dtype, wider[0].dtype) if wider else first.dtype
    return Deferred(form, first.shape, first.like.to(dtype), make)
