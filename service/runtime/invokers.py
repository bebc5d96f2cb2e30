"""Spares pyopencl writing and compiling a Python function for each kernel object.

That is most of what making one costs, and it grows, since each function's source is kept for ever. A plan has a kernel
object for each launch. pyopencl has no setting for this, and its own cache is on disk and saves little.
"""

import threading
from typing import Any

from pyopencl import invoker

_generate: Any = invoker.generate_enqueue_and_set_args
_generated: dict[str, Any] = {}
_lock = threading.Lock()


def _generate_once(*arguments: Any, **keywords: Any) -> Any:
    key = repr((arguments, keywords))
    with _lock:
        if key not in _generated:
            _generated[key] = _generate(*arguments, **keywords)
        return _generated[key]


def share_invokers() -> None:
    invoker.generate_enqueue_and_set_args = _generate_once
