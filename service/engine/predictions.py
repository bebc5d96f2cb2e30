"""A prediction under way: the request for its next step, and in the end its reply."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from ..errors import invalid
from ..fields import validated
from ..graph.nodes import SingleNode
from ..kernels import INTERNAL
from ..kernels.primitive import Arrays, specs_of
from ..models.chain import THEN, Link, chained
from ..models.images import AS_RGB, Decoding
from ..models.model import TIMEOUT, Model
from ..models.prediction_graph import IMAGE
from ..models.tiles import tiled
from ..runtime.block import Block
from ..tasks.task import PREFIX, Task, TaskStep, as_lists
from ..tensor import Shape, TensorSpec
from .calls import NOTICES, Call, Result, joined_reports
from .engine import Engine
from .requests import NO_OPTIONS, Options, Request

# It has the one input that a request for a prediction may bring.
PHOTOGRAPH = SingleNode(INTERNAL["prepare_photograph"])

Reply = dict[str, Any]


class _Photograph(NamedTuple):
    engine: Engine
    spec: TensorSpec
    block: Block


def options_of(model: Model, params: Mapping[str, Any]) -> Options:
    given = params.get(TIMEOUT, model.timeout_ms)
    return NO_OPTIONS if given is None else validated(Options, {TIMEOUT: given}, "params")


class Prediction(NamedTuple):
    model: str
    task: Task
    # The photograph's height and width. Empty for a text.
    sides: Shape
    decoding: Decoding
    step: TaskStep
    # Of the steps that have run.
    report: Mapping[str, Any] = {}
    # Once it is on the device, for several steps.
    photograph: _Photograph | None = None
    options: Options = NO_OPTIONS

    @classmethod
    def of(
        cls, model: Model, params: Mapping[str, Any], image: Shape, is_decoded: bool, links: Sequence[Link] = ()
    ) -> "Prediction":
        """`links` are the further models of its chain."""
        predictor, rest = model.predictor_and_rest(
            {name: params[name] for name in params if name not in (THEN, TIMEOUT)}
        )
        first = tiled(predictor, rest, predictor.first_step(rest, image, is_decoded))
        first = chained(model.name, predictor, first, links) if links else first
        return cls(model.name, predictor.task, *first, options=options_of(model, params))

    @classmethod
    def of_text(cls, model: Model, params: Mapping[str, Any], text: str) -> "Prediction":
        task, step = model.text_step(text, {name: params[name] for name in params if name != TIMEOUT})
        return cls(model.name, task, (), AS_RGB, step, options=options_of(model, params))

    def request(self, image: TensorSpec | None = None, given: Request | None = None) -> Request:
        """The first step needs the image, unless a `given` request has that, and options besides."""
        graph, params, specs = self.step.graph, self.step.params, specs_of(self.step.arrays)
        if self.photograph and IMAGE in graph.ports:
            return Request(
                graph, params, self.options, {IMAGE: self.photograph.spec, **specs}, engine=self.photograph.engine
            )
        if given is None:
            return Request(graph, params, self.options, {IMAGE: image, **specs} if image else specs)
        if given.options.keep:
            raise invalid("options.keep", "A prediction has no outputs to keep.")
        if given.options.timeout_ms is None and self.options.timeout_ms is not None:
            given = given._replace(options=given.options.model_copy(update={TIMEOUT: self.options.timeout_ms}))
        return given._replace(source=graph, params=params, specs={**given.specs, **specs})

    def request_for_file(self, sides: Shape) -> Request:
        return self.request(TensorSpec("uint8", (*sides[:2], self.decoding.channels)))

    def uploaded(self, call: Call, arrays: Arrays) -> "Prediction":
        """Blocks until the photograph is on the call's device. The caller gives up the array."""
        block = call.residents.get(IMAGE) or call.engine.executor.keep(
            call.elsewhere[IMAGE]() if IMAGE in call.elsewhere else arrays[IMAGE]
        )
        return self._replace(photograph=_Photograph(call.engine, call.specs[IMAGE], block))

    def inputs(self, arrays: Arrays) -> dict[str, Any]:
        """Of its step, with those that the transport has."""
        kept = {IMAGE: self.photograph.block} if self.photograph and IMAGE in self.step.graph.ports else {}
        return {**arrays, **self.step.arrays, **kept}

    def after(self, result: Result, profiled: bool = False) -> "Prediction | Reply":
        """Does the host's part of the step, which takes a while if the task is slow to read."""
        report = {key: value for key, value in result.report.items() if key != "kernels" or profiled}
        for notice in report.keys() & NOTICES:
            report[notice] = [node.removeprefix(PREFIX) for node in report[notice]]
        report = joined_reports(self.report, report) if self.report else report
        if isinstance(read := self.step.read(cast(Arrays, result.outputs)), TaskStep):
            return self._replace(step=read, report=report)
        size = {"height": self.sides[0], "width": self.sides[1]} if self.sides else None
        return {"model": self.model, "task": self.task.name, "image": size, **as_lists(read), **report}
