"""One type and one shape for each of a model's tensors, for protocols that cannot say "any"."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import orjson

from ..compiler.lower import lower, outline
from ..errors import ServiceError
from ..graph.nodes import Graph, SingleNode, Source
from ..graph.pipeline import Pipeline
from ..kernels import PRIMITIVES
from ..kernels.primitive import Input, Primitive, Specs, port_of
from ..tensor import TensorSpec
from .parser import Parser

# The samples give these one row for all images.
_ROW_FOR_EACH_IMAGE = {"image_meta": 2, "input_sizes": 2}


class Signature(NamedTuple):
    """A length of -1 is free."""

    inputs: Specs
    outputs: Specs


def signature_of(source: Source, example: object) -> Signature:
    """What is not declared is taken from the first made-up request that passes."""
    ports = source.ports
    ranks: dict[str, int] = {}
    outputs = dict.fromkeys(source.outputs, TensorSpec("float32", (-1,)))
    fixed = all(port.required and port.shape is not None and -1 not in port.shape for port in ports.values())
    for graph, specs in _trials(source, example):
        with suppress(ServiceError):
            is_cut = fixed and lower(graph, specs).rest is not None
            program = outline(graph, specs)
            for name, (_, spec, rows) in () if program.rest else program.outputs.items():
                free = TensorSpec(spec.dtype, (-1,) * len(spec.shape))
                outputs[name] = free if is_cut or not fixed else spec.with_rows(-1) if rows else spec
            ranks = {port_of(name): len(spec.shape) for name, spec in specs.items()}
            break
    ranks = _optional_ranks(source, ranks) | ranks
    return Signature({name: _declared(port, ranks.get(name, 1)) for name, port in ports.items()}, outputs)


def _declared(port: Input, rank: int, free: int = -1) -> TensorSpec:
    """`rank` is for one that has no shape, and `free` takes the place of each free length."""
    shape = (-1,) * rank if port.shape is None else port.shape
    return TensorSpec(port.bare_dtype, tuple(free if length < 0 else length for length in shape))


def _optional_ranks(source: Source, known: Mapping[str, int]) -> dict[str, int]:
    """An example leaves those inputs out. A pipeline's has the rank of the others in its list, or of what reads it."""
    if not isinstance(source, Pipeline):
        return _sample_ranks(source.primitive) if isinstance(source, SingleNode) else {}
    ranks: dict[str, int] = {}
    for node in (each for each in source.description.nodes if each.primitive in PRIMITIVES):
        for port, values in node.inputs.items():
            names = values if isinstance(values, list) else [values]
            rank = known.get(names[0]) or _sample_ranks(PRIMITIVES[str(node.primitive)]).get(port, 1)
            ranks |= {name: rank for name in names if name not in ranks}
    return ranks


@cache
def _sample_ranks(primitive: Primitive[Any]) -> dict[str, int]:
    samples = reversed([*primitive.samples(np.random.default_rng(0))])
    ranks = {port_of(name): array.ndim for sample in samples for name, array in sample.inputs.items()}
    return ranks | _ROW_FOR_EACH_IMAGE


def _trials(source: Source, example: object) -> Iterator[tuple[Graph, Specs]]:
    ports = source.ports
    if example and not (request := Parser(source).read(orjson.dumps(example)).request).refs:
        specs = {name: spec._replace(dtype=ports[port_of(name)].bare_dtype) for name, spec in request.specs.items()}
        yield source.graph(request.params, specs), specs
    with suppress(ServiceError):
        graph = source.graph({}, ports)
        for rank, free in product((1, 2, 3, 4), (64, 1, 4)):
            yield graph, {name: _declared(port, rank, free) for name, port in ports.items()}
