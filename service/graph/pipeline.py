"""A pipeline that has passed every check that needs no request, and what it becomes with one."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from types import MappingProxyType
from typing import Any

from ..errors import ServiceError, clipped, invalid, unknown_name
from ..fields import schema_of, validated
from ..kernels import PRIMITIVES
from ..kernels.primitive import Input, Primitive, port_of
from ..tensor import DTYPES, Array, TensorSpec
from ..wire.json_decoder import array_of
from .format import Constant, Declaration, NodeDescription, PipelineDescription
from .nodes import ELSEWHERE, Graph, Node, Params, Source, in_node, missing_input, require_inputs, values_of
from .unchosen_model import UnchosenModel


def _parameter_of(value: object) -> str | None:
    return value[1:] if isinstance(value, str) and value.startswith("$") else None


def _parameters_in(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for entry in value:
            yield from _parameters_in(entry)
    elif (name := _parameter_of(value)) is not None:
        yield name


def _substituted(value: object, params: Mapping[str, Any]) -> object:
    if isinstance(value, list):
        return [_substituted(entry, params) for entry in value]
    name = _parameter_of(value)
    return value if name is None else params[name]


def models_named(description: PipelineDescription, params: Params) -> list[str]:
    """Those that it runs with these parameters, which are not checked yet."""
    names = []
    for node in description.nodes:
        name = node.model
        if (chooser := _parameter_of(name)) is not None:
            name = description.params.get(chooser) if params.get(chooser) is None else params[chooser]
        if isinstance(name, str):
            names.append(name)
    return names


class Pipeline(Source):
    outputs: dict[str, str]

    def __init__(
        self,
        description: PipelineDescription,
        models: Mapping[str, Primitive[Any] | None] = MappingProxyType({}),
        primitives: Mapping[str, Primitive[Any]] = PRIMITIVES,
    ) -> None:
        """A model that is None is not loaded. The pipeline can then describe itself, but not run that model."""
        self.description = description
        self._unloaded = {name for name, model in models.items() if model is None}
        self._declared = {name: declared or Declaration() for name, declared in description.inputs.items()}
        self._kinds = _kinds_of_names(description)
        # The parameter that names each node's model, where one does.
        self._unchosen = {node.name: name for node in description.nodes if (name := _parameter_of(node.model))}
        self._known = dict(models) if self._unchosen else {}, primitives
        chosen = {
            node.name: _primitive_of(node, primitives, models)
            for node in description.nodes
            if node.name not in self._unchosen
        }
        self._primitives = {
            node.name: chosen.get(node.name) or UnchosenModel(node, description) for node in description.nodes
        }
        usable = [each for each in (*chosen.values(), *self._known[0].values()) if each]
        self.uses = frozenset(usable)
        self.key = hashlib.sha256(repr(description).encode()).digest(), *usable
        self._values = {name: values_of(name, primitive) for name, primitive in self._primitives.items()}
        self._reads = {node.name: self._wired(node) for node in description.nodes}
        self._nodes = self._in_order()
        self.outputs = {
            name: self._value(value, f"pipeline.outputs.{name}") for name, value in description.outputs.items()
        }
        self.edges = sum(len(reads) + self._primitives[name].edges for name, reads in self._reads.items())
        uses = [
            (node, name, field in self._primitives[node.name].scalars)
            for node in self._nodes
            for field, value in node.params.items()
            for name in _parameters_in(value)
        ]
        uses += [(node, self._unchosen[node.name], False) for node in self._nodes if node.name in self._unchosen]
        used = {name for _, name, _ in uses}
        self.scalars = frozenset(used - {name for _, name, is_scalar in uses if not is_scalar})
        self._scalar_users = {node.name: node for node, name, _ in uses if name in self.scalars}
        for name in description.params:
            if name not in used:
                raise invalid(f"pipeline.params.{name}", f"Parameter {name!r} is unused: no node has '${name}'.")
        self.ports = {name: self._input(name, declared) for name, declared in self._declared.items()}
        self._constants = {name: self._constant(name, tensor) for name, tensor in description.constants.items()}
        self._check_with_defaults()

    def _value(self, reference: str, field: str) -> str:
        name, dot, output = reference.partition(".")
        if name not in self._kinds:
            raise invalid(field, unknown_name("value", name, self._kinds))
        if dot and self._kinds[name] != "a node":
            raise invalid(field, f"{clipped(reference)!r} names an output, but {name!r} is {self._kinds[name]}.")
        values = self._values.get(name, {})
        if dot and output not in values:
            raise invalid(field, unknown_name(f"output of {name!r},", output, values))
        if not dot and len(values) > 1:
            raise invalid(field, f"{name!r} has several outputs, so name one of {', '.join(values.values())}.")
        return values.get(output, name)

    def _wired(self, node: NodeDescription) -> dict[str, str]:
        """The value that feeds each input, once every name in the node is known to exist."""
        try:
            primitive = self._primitives[node.name]
            reads: dict[str, str] = {}
            ports = primitive.ports
            if (chooser := self._unchosen.get(node.name)) and chooser not in self.description.params:
                raise invalid("model", unknown_name("pipeline parameter", chooser, self.description.params))
            for name, value in node.params.items():
                if name not in (fields := primitive.parameters.model_fields):
                    raise invalid(f"params.{clipped(name)}", unknown_name("parameter", name, fields))
                for parameter in _parameters_in(value):
                    if parameter not in (declared := self.description.params):
                        raise invalid(f"params.{name}", unknown_name("pipeline parameter", parameter, declared))
            for name, value in node.inputs.items():
                field = f"inputs.{clipped(name)}"
                if name not in ports:
                    raise invalid(field, unknown_name("input", name, ports))
                if ports[name].variadic != isinstance(value, list):
                    raise invalid(field, f"{name} takes {'a list of names' if ports[name].variadic else 'one name'}.")
                if isinstance(value, list):
                    reads |= {f"{name}.{place}": self._value(each, field) for place, each in enumerate(value)}
                else:
                    reads[name] = self._value(value, field)
            require_inputs(ports, reads)
        except ServiceError as error:
            raise in_node(node.name, error, {}) from None
        return reads

    def _in_order(self) -> list[NodeDescription]:
        nodes = {node.name: node for node in self.description.nodes}
        feeders = {name: [value.partition(".")[0] for value in reads.values()] for name, reads in self._reads.items()}
        sorter = TopologicalSorter(feeders)
        try:
            return [nodes[name] for name in sorter.static_order() if name in nodes]
        except CycleError as error:
            cycle = error.args[1]
            message = f"It is in a cycle: {' feeds '.join(map(repr, cycle))}."
            raise in_node(cycle[0], invalid("inputs", message), {}) from None

    def _bare_dtype(self, value: str) -> str:
        """Indices, if any node reads it as that, since a node's place in the file must not matter."""
        dtypes = {
            self._bare_dtype(node.name) if port.name in self._primitives[node.name].tables else port.bare_dtype
            for node in self._nodes
            for name, read in self._reads[node.name].items()
            if read == value
            for port in self._primitives[node.name].inputs
            if port_of(name, [port.name]) == port.name
        }
        return "int64" if "int64" in dtypes else min(dtypes, default="float32")

    def _input(self, name: str, declared: Declaration) -> Input:
        dtypes = (declared.dtype,) if declared.dtype else tuple(DTYPES)
        bare_dtype = declared.dtype or self._bare_dtype(name)
        return Input(name, declared.description, dtypes, not declared.optional, bare_dtype, declared.shape)

    def _constant(self, name: str, tensor: object) -> Array:
        """It is held to the same rules as a tensor in a request."""
        fields = tensor if isinstance(tensor, dict) else {"dtype": self._bare_dtype(name), "data": tensor}
        constant = validated(Constant, fields, field := f"pipeline.constants.{name}")
        return array_of(json.dumps(constant.data).encode(), constant.dtype, constant.shape, field)

    def _check_with_defaults(self) -> None:
        """A null default leaves a node's parameters unknown until a request comes, and so its type too."""
        defaults = self.description.params
        dtypes = {name: declared.dtype for name, declared in self._declared.items()}
        dtypes |= {name: TensorSpec.of(array).dtype for name, array in self._constants.items()}
        for described in self._nodes:
            values = self._values[described.name]
            dtypes |= dict.fromkeys(values.values())
            if all(defaults[name] is not None for name in _parameters_in(list(described.params.values()))):
                node = self._bound(described, defaults, self._reads[described.name])
                try:
                    read = {name: dtypes[value] for name, value in node.reads.items()}
                    found = node.primitive.output_dtypes(node.params, read)
                    dtypes |= {values[output]: dtype for output, dtype in found.items()}
                except ServiceError as error:
                    hidden = node.origins if node.origins and ELSEWHERE in node.origins else {}
                    raise in_node(node.name, error, hidden) from None

    def unloaded_models(self, params: Params) -> list[str]:
        """Those that it would run, and that were not loaded when it was made."""
        names = models_named(self.description, params) if self._unloaded else []
        return [name for name in names if name in self._unloaded]

    def fixed_inputs(self) -> dict[str, TensorSpec] | None:
        """Where the file says all that a request would, so that its shapes can be checked without one."""
        fixed = {
            name: TensorSpec(each.dtype, each.shape)
            for name, each in self._declared.items()
            if each.dtype and each.shape is not None and -1 not in each.shape
        }
        return fixed if len(fixed) == len(self._declared) and None not in self.description.params.values() else None

    def origins(self, node: NodeDescription, reads: Mapping[str, str]) -> dict[str, str]:
        """The request's field behind each of the node's that has one."""
        origins = {f"inputs.{name}": f"inputs.{value}" for name, value in reads.items() if value in self._declared}
        for name, value in node.params.items():
            for parameter in _parameters_in(value):
                origins[f"params.{name}"] = f"params.{parameter}"
        return origins

    def _bound(self, node: NodeDescription, params: Mapping[str, Any], reads: Mapping[str, str]) -> Node:
        primitive, origins = self._primitives[node.name], self.origins(node, reads)
        try:
            values = {name: _substituted(value, params) for name, value in node.params.items()}
            return Node(node.name, primitive, validated(primitive.parameters, values, "params"), reads, origins)
        except ServiceError as error:
            raise in_node(node.name, error, origins) from None

    def _with_defaults(self, overrides: Params) -> Params:
        for name in overrides:
            if name not in self.description.params:
                if name in self.description.inputs:
                    raise invalid(f"params.{name}", f"{name!r} is an input, and not a parameter.")
                raise invalid(f"params.{clipped(name)}", unknown_name("parameter", name, self.description.params))
        return self.description.params | {name: value for name, value in overrides.items() if value is not None}

    def rebound(self, node: Node, params: Params) -> Node:
        described = self._scalar_users.get(node.name)
        return node if described is None else self._bound(described, self._with_defaults(params), node.reads)

    def _with_models(self, params: Params) -> "Pipeline":
        models, primitives = self._known
        for name in self._unchosen.values():
            if params[name] is None:
                raise invalid(f"params.{name}", f"params.{name} is required: the name of a model.")
            if not isinstance(params[name], str) or params[name] not in models or _parameter_of(params[name]):
                raise invalid(f"params.{name}", unknown_name("model", str(params[name]), models))
        nodes = [node.model_copy(update={"model": _substituted(node.model, params)}) for node in self.description.nodes]
        used = {name for node in nodes for name in _parameters_in(list(node.params.values()))}
        defaults = {name: value for name, value in self.description.params.items() if name in used}
        return type(self)(self.description.model_copy(update={"nodes": nodes, "params": defaults}), models, primitives)

    def graph(self, params: Params, inputs: Collection[str]) -> Graph:
        """A node that needs an absent input is absent too; where it can do without, it does."""
        params = self._with_defaults(params)
        require_inputs(self.ports, inputs)
        for name in self.unloaded_models(params):
            raise invalid(None, f"The model {name!r} is not loaded.")
        if self._unchosen:
            chosen = self._with_models(params)
            return chosen.graph({name: params[name] for name in chosen.description.params}, inputs)
        # Each absent value, and the input for want of which it is.
        absent = {name: name for name in self._declared if name not in inputs}
        nodes = []
        for node in self._nodes:
            wired = self._reads[node.name]
            reads = {name: value for name, value in wired.items() if value not in absent}
            if missing := missing_input(self._primitives[node.name].ports, reads):
                cause = next(absent[value] for name, value in wired.items() if port_of(name, [missing]) == missing)
                absent |= dict.fromkeys(self._values[node.name].values(), cause)
            else:
                nodes.append(self._bound(node, params, reads))
        for name, value in self.outputs.items():
            if value in absent:
                raise invalid(f"inputs.{absent[value]}", f"Output {name!r} needs inputs.{absent[value]}.")
        return Graph(tuple(nodes), self.outputs, self._constants, self._declared)

    def parameter_schemas(self) -> dict[str, dict[str, Any]]:
        """Each has the JSON Schema of the first field that it fills by itself."""
        schemas: dict[str, dict[str, Any]] = {}
        for node in reversed(self._nodes):
            for name, value in node.params.items():
                if (parameter := _parameter_of(value)) is not None:
                    schemas[parameter] = schema_of(self._primitives[node.name].parameters)["properties"][name]
        return {
            name: schemas.get(name, {}) | {"title": name, "default": default}
            for name, default in self.description.params.items()
        }


def _primitive_of(
    node: NodeDescription, primitives: Mapping[str, Primitive[Any]], models: Mapping[str, Primitive[Any] | None]
) -> Primitive[Any] | None:
    field, name, known = (
        ("primitive", node.primitive or "", primitives) if node.model is None else ("model", node.model, models)
    )
    if name not in known:
        raise in_node(node.name, invalid(field, unknown_name(field, name, known)), {})
    return known[name]


def _kinds_of_names(description: PipelineDescription) -> dict[str, str]:
    kinds = dict.fromkeys(description.inputs, "an input")
    for kind, field, names in (
        ("a constant", "constants", description.constants),
        ("a node", "nodes", [node.name for node in description.nodes]),
    ):
        for name in names:
            if name in kinds:
                raise invalid(f"pipeline.{field}.{name}", f"The name {name!r}, of {kind}, is {kinds[name]}'s already.")
            kinds[name] = kind
    return kinds
