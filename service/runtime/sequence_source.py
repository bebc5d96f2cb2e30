"""Makes one source of several kernels' sources, for sequence.cl. Each becomes a function, with names of its own."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..plan import KernelSpec

_ATTRIBUTE = re.compile(r" __attribute__\(\(.*\)\)(?=[ ;])")
# Functions, and types with and without braces.
_DECLARED = re.compile(r"^(?:(?:INLINE|KERNEL|static) [^(\n]*?(\w+)\(|(?:typedef .*|\}) (\w+);)", re.MULTILINE)
_ENUMERATION = re.compile(r"^enum \{(.*?)\}", re.MULTILINE | re.DOTALL)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
# They stand for the numbers of a part's turn, and the sequence itself needs the real ones.
_BORROWED = "get_group_id", "get_num_groups", "get_global_id", "get_global_size"


class _Function(NamedTuple):
    prefix: str
    source: str
    pointers: int
    arguments_type: str
    awaits: bool


def _function(spec: KernelSpec, source: str, prefix: str) -> _Function:
    plain = _ATTRIBUTE.sub("", source)
    names = {function or kind for function, kind in _DECLARED.findall(plain)}
    names |= {each.split()[0] for members in _ENUMERATION.findall(plain) for each in members.split(",")}
    signature, body = source.split(f"KERNEL {spec.entry}(")[1].split("BYTE_OFFSETS", 1)
    *pointers, arguments, _ = signature.split(",")
    renamed = re.sub(r"\w+", lambda word: prefix * (word[0] in names) + word[0], source)
    lines = [renamed, "#ifndef LOCAL_BYTES\n#define LOCAL_BYTES 16\n#endif", f"enum {{ {prefix}bytes = LOCAL_BYTES }};"]
    lines += [f"#undef {macro}" for macro in dict.fromkeys([*_MACRO.findall(renamed), "LOCAL_BYTES"])]
    return _Function(prefix, "\n".join(lines), len(pointers), prefix + arguments.split()[-2], "AWAIT_INPUTS()" in body)


def with_parts(source: str, spec: KernelSpec, source_of: Callable[[KernelSpec], str]) -> str:
    """The table that it declares is what `Executable` packs: each part's first ticket, and then their arguments."""
    distinct = enumerate(dict.fromkeys(spec.parts))
    functions = {part: _function(part, source_of(part), f"part{number}_") for number, part in distinct}
    fields, pointers, calls = [], [], []
    for number, part in enumerate(spec.parts):
        prefix, _, count, arguments_type, awaits = functions[part]
        own = [f"pointer{number}_{place}" for place in range(count)]
        pointers += [f"__global void *{name}" for name in own]
        fields.append(f"{arguments_type} arguments{number}; {prefix}Offsets offsets{number};")
        call = f"{prefix}{part.entry}({', '.join(own)}, TABLE.arguments{number}, TABLE.offsets{number}, turn)"
        calls.append(f"RUN({number}, {part.group_size}, {awaits:d}, {call})")
    memories = "".join(f"char {each.prefix}memory[{each.prefix}bytes]; " for each in functions.values())
    own_constants = ("GROUP_SIZE", spec.group_size), *spec.constants
    lines = [
        *(f"#undef {name}" for name, _ in own_constants),
        *(each.source for each in functions.values()),
        *(f"#undef {name}" for name in _BORROWED),
        *(f"#define {name} {value:d}" for name, value in own_constants),
        f"#define PARTS {len(spec.parts)}",
        f"typedef struct {{ uint firsts[PARTS + 1]; {' '.join(fields)} }} Table;",
        f"typedef union {{ {memories}}} Memories;",
        "#define LOCAL_BYTES (uint)sizeof(Memories)",
        f"#define POINTERS {', '.join(pointers)}",
        f"#define EACH_PART(RUN) {' '.join(calls)}",
    ]
    return source.replace("#pragma parts", "\n".join(lines))
