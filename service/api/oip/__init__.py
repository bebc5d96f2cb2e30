"""The Open Inference Protocol under /v2: a translation onto the readers and the handler that /v1 uses."""
