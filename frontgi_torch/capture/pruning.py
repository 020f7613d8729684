"""Drops those of Dynamo's guards that cannot fail, which are over half of them.

Dynamo guards all that our own Python reads. But our constants stay as they are, and ``watch``
looks at each class once, where Dynamo would check it again for every instance.
"""

from types import CodeType, FunctionType, ModuleType
from typing import Any

from frontgi_torch.drop_ins import gate

_OUR_GLOBALS = "G['__import_frontgi_torch"


def _comes_from(value: Any, packages: tuple[str, ...]) -> bool:
    """True of anything but a function or its code."""
    code = value.__code__ if isinstance(value, FunctionType) else value
    return not isinstance(code, CodeType) or any(
        f"/{name}/" in code.co_filename for name in packages
    )


def can_fail(guard: Any) -> bool:
    name, value = guard.name, guard.value
    if guard.guard_type == "DUPLICATE_INPUT" and isinstance(value, (ModuleType, type)):
        return False
    if _OUR_GLOBALS in guard.orig_guard.name:
        is_torchs = ".torch." in name or ".sys.modules[" in name
        return is_torchs or not _comes_from(value, ("frontgi_torch",))
    frames = guard.orig_guard.user_stack
    if name.startswith("type(") and frames and "/frontgi_torch/" in frames[-1].filename:
        return not _comes_from(value, gate.MAKERS)
    return True
