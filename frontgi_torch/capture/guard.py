"""Decides for each call whether it runs as a program, and when a module is captured.

It goes by counts and sizes and never by a clock, so that runs repeat. Whenever anything is in doubt,
the call is eager.
"""

import logging
import threading
from typing import Any, Optional

import torch
from torch import Tensor, nn

from frontgi_torch.capture import arguments, aside
from frontgi_torch.capture.program import Program, ProgramError
from frontgi_torch.capture.reading import MISS, Reader, Refusal
from frontgi_torch.drop_ins import gate
from frontgi_torch.ops.core import internals
from frontgi_torch.ops.core.tracing import is_plain_call

logger = logging.getLogger("frontgi_torch")

# Rough estimates, in seconds on a Zen 5. A capture costs the first, and a call saves the rest.
_COST, _COST_PER_MODULE = 0.6, 0.025
_PER_MODULE, _PER_ELEMENT, _PER_MESSAGE_ELEMENT = 20e-6, 0.5e-9, 2e-9
#: A model with narrow results still has messages of about so many channels.
_LEAST_WIDTH = 16
#: Backward saves twice as much again.
_TRAINING = 3
#: A GPU moves an element in about this share of the time.
_ON_GPU = 0.01
#: A run that has lasted so far is likely to go on, so the host's savings count this many times.
_OUTLOOK = 4

#: It gives up after so many captures, or so many in a row that served a single call.
MOST_CAPTURES, MOST_WASTED = 16, 6


class _Thread(threading.local):
    #: While an outer module runs eagerly and may yet be captured: what that would have saved.
    savings: Optional[float] = None


_thread = _Thread()


def _why_eager_now() -> str:
    is_traced = torch.jit.is_tracing() or internals.is_symbolic_tracing()
    if is_traced or torch.compiler.is_compiling() or internals.frame_callback():
        return "something else is tracing or compiling it"
    if internals.in_transform() or internals.in_forward_mode():
        return "it is under a transform, or in forward mode"
    if internals.saved_tensor_hooks(False) or internals.backward_pass() >= 0:
        return "it is within a checkpoint, or its saved tensors have hooks"
    if internals.count_dispatch_modes() or internals.has_global_hooks() or gate.why_not_now():
        return "a mode or a global hook is watching it"
    if torch.is_anomaly_enabled():
        return "anomaly detection is on"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "it is being captured in a CUDA graph"
    return ""


def _savings_on(args: Any, kwargs: Any, out: Any, stores_messages: bool) -> float:
    """The seconds that capture would save, by the size of the result and of any stored messages."""
    results = [each for each in internals.leaves_of(out) if isinstance(each, Tensor)]
    if not results or results[0].is_nested:
        return 0
    seconds = _PER_ELEMENT * results[0].numel()
    if stores_messages:
        given = [each for each in internals.leaves_of((args, kwargs)) if isinstance(each, Tensor)]
        indices = [
            each for each in given if each.dtype in (torch.int32, torch.int64) and each.dim()
        ]
        edges = max([each.size(-1) for each in indices], default=0)
        seconds += _PER_MESSAGE_ELEMENT * edges * max(results[0].shape[1:].numel(), _LEAST_WIDTH)
    return seconds if results[0].is_cpu else seconds * _ON_GPU


class Guard:
    def __init__(self) -> None:
        self.reader: Optional[Reader] = None
        #: The program that the last call ran, or else why that call was eager.
        self.last: Optional[Program] = None
        self.why_eager = ""
        #: Why it is not captured again.
        self.why_never = ""
        #: For a layer without a drop-in: whether its last call's messages were on the kernels, if a
        #: program ran it.
        self.was_rewritten: Optional[bool] = None
        self._captures = self._wasted = self._modules = 0
        self._lost_seconds = 0.0

    def status(self, wanted: Optional[bool]) -> str:
        if self.last is not None:
            return self.last.status()
        if wanted is False:
            return "not captured, because capture is False"
        if why := self.why_never or self.why_eager:
            return f"not captured, because {why}"
        return "not captured yet"

    def call(self, conversion: Any, args: Any, kwargs: Any) -> Any:
        if conversion.drop_in is None and conversion.is_graph_layer and not conversion.is_own_layer:
            conversion.find_drop_in()  # it has been copied with its dictionary
        self.last = self.was_rewritten = None
        if conversion.is_own_layer and aside.is_recorded(args):
            return aside.call(conversion, args, kwargs)
        if _thread.savings is not None:
            out = conversion.eagerly(args, kwargs)
            if conversion.is_graph_layer and is_plain_call():
                _thread.savings += _savings_on(args, kwargs, out, conversion.is_own_layer)
            return out
        if conversion.options.capture is False or (self.why_never and self.reader is None):
            return conversion.eagerly(args, kwargs)
        self.why_eager = _why_eager_now()
        if self.why_eager:
            return conversion.eagerly(args, kwargs)

        try:
            result = self._by_program(conversion, args, kwargs)
        except ProgramError as error:
            failure = error
        else:
            return self._waiting(conversion, args, kwargs) if result is MISS else result
        self.last, self.why_eager = None, "its last call raised an error"
        result = failure.repeat(conversion.module, lambda: self._waiting(conversion, args, kwargs))
        self.reader, self.why_eager = None, ""
        self.why_never = f"its program refuses what its Python takes: {failure}"
        return result

    def _by_program(self, conversion: Any, args: Any, kwargs: Any) -> Any:
        is_due = not self.why_never and (conversion.options.capture or self._has_repaid(conversion))
        if self.reader is not None and self.reader.watch.has_changed():
            if not is_due:
                return MISS
            self.reader = None
        if self.reader is None and not is_due:
            return MISS

        def run(args: Any, kwargs: Any, has_stand_ins: bool) -> Any:
            call = (conversion, args, kwargs, has_stand_ins)
            result = MISS if self.reader is None else self.reader.lookup(*call)
            if result is MISS:
                return self._capture(call) if is_due else MISS
            self._wasted = 0
            return result

        for value in (*args, *kwargs.values()):
            if type(value) is not Tensor or value.is_sparse_csr:
                result = arguments.with_readable(run, args, kwargs, MISS)
                break
        else:
            result = run(args, kwargs, False)
        if result is not MISS and self.reader is not None:
            self.last = self.reader.ran[0]
        return result

    def _has_repaid(self, conversion: Any) -> bool:
        self._modules = self._modules or len([*conversion.module.modules()])
        return self._lost_seconds >= _COST + _COST_PER_MODULE * self._modules

    def _capture(self, call: Any) -> Any:
        conversion = call[0]
        if any(map(nn.parameter.is_lazy, conversion.module.parameters())):
            self.why_eager = "it has lazy parameters"
            return MISS
        self._lost_seconds, self._captures, self._wasted = 0, self._captures + 1, self._wasted + 1
        try:
            if self._captures > MOST_CAPTURES or self._wasted > MOST_WASTED:
                raise Refusal("its programs keep being invalidated")
            self.reader = self.reader or Reader()
            return self.reader.capture(*call)
        except Refusal as refusal:
            self.why_eager = str(refusal)
            if refusal.lasts:
                self.why_never = str(refusal)
                name = type(conversion.module).__name__
                logger.info("%s is not captured, because %s", name, refusal)
                conversion.convert_parts()
            return MISS

    def _waiting(self, conversion: Any, args: Any, kwargs: Any) -> Any:
        """Runs it eagerly, and counts what that has cost. If it has given up, its parts count."""
        if self.why_never:
            return conversion.eagerly(args, kwargs)
        try:
            _thread.savings = 0
            out = conversion.eagerly(args, kwargs)
            # Without a graph layer, the module's own code may gather and scatter.
            stores_messages = conversion.is_own_layer or not (
                _thread.savings or conversion.is_graph_layer
            )
            seconds = _thread.savings + _savings_on(args, kwargs, out, stores_messages)
            seconds += _OUTLOOK * _PER_MODULE * self._modules
            self._lost_seconds += seconds * (_TRAINING if torch.is_grad_enabled() else 1)
            return out
        finally:
            _thread.savings = None
