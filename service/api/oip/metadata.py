"""A model's metadata, configuration and statistics, in the protocol's words."""

from typing import Any

from ...engine.entries import Entry
from ...wire.inference import DATATYPES
from ..metrics import Totals
from .inference_handler import VERSION

_PLATFORM = "opencl"
_COMPUTE = {"compute_input": "upload_ms", "compute_infer": "kernel_ms", "compute_output": "download_ms"}


def metadata(entry: Entry) -> dict[str, Any]:
    inputs, outputs = (
        [{"name": name, "datatype": DATATYPES[dtype], "shape": shape} for name, (dtype, shape) in specs.items()]
        for specs in entry.signature
    )
    return {"name": entry.name, "versions": [VERSION], "platform": _PLATFORM, "inputs": inputs, "outputs": outputs}


def configuration(entry: Entry) -> dict[str, Any]:
    inputs, outputs = (
        [{"name": name, "data_type": f"TYPE_{DATATYPES[dtype]}", "dims": dims} for name, (dtype, dims) in specs.items()]
        for specs in entry.signature
    )
    ports = zip(inputs, entry.description["inputs"], strict=True)
    return {
        "name": entry.name,
        "platform": _PLATFORM,
        "backend": "clserve",
        # A batch is a tensor's own first axis, and requests are never joined.
        "max_batch_size": 0,
        "input": [tensor | {"optional": not port["required"]} for tensor, port in ports],
        "output": outputs,
    }


def statistics(name: str, totals: Totals) -> dict[str, Any]:
    def pair(count: int, ms: float) -> dict[str, int]:
        return {"count": count, "ns": round(ms * 1e6)}

    successes, times = totals.successes, totals.stage_ms
    compute = {key: pair(successes, times[stage]) for key, stage in _COMPUTE.items()}
    return {
        "name": name,
        "version": VERSION,
        "last_inference": round(totals.last_success * 1e3),
        "inference_count": successes,
        "execution_count": successes,
        "inference_stats": {
            "success": pair(successes, times["total_ms"]),
            "fail": pair(totals.failures, totals.failure_ms),
            "queue": pair(successes, times["queue_ms"] + times["compile_ms"]),
            **compute,
            # These are of a cache of responses, which there is not.
            **dict.fromkeys(("cache_hit", "cache_miss"), pair(0, 0)),
        },
        "batch_stats": [{"batch_size": 1, **compute}] if successes else [],
        "response_stats": {},
        "memory_usage": [],
    }
