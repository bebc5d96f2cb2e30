"""Hopper's own instructions, which NVIDIA's OpenCL compiler refuses but its driver runs.

A program's binary there is PTX text. So those instructions are compiled as comments (see nvidia.cl), and then the text
is given back to the driver, with the comments made code and the target that allows them.
"""

import re

_COMMENT = b"//sm_90a "


def with_own_instructions(binary: bytes) -> bytes | None:
    """None if it has none."""
    if _COMMENT not in binary:
        return None
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", binary).replace(_COMMENT, b"")
