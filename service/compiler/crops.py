"""A prediction's graph, made to run on several crops of one photograph instead."""

from collections.abc import Collection

from ..fields import validated
from ..graph.nodes import Graph, Node, Params, Source
from ..kernels import INTERNAL
from ..kernels.detection.frames import FrameParameters
from .batch import for_batch

PREPARATION, PLACEMENTS, WARPS, SHEET_SIZE = "preparation", "placements", "warps", "sheet_size"
_RGB = FrameParameters().model_dump()


class Crops(Source):
    """Where they are comes in tables, so that one plan serves any crops of a count.

    Those that are warped go on a sheet first, and are prepared from there.
    """

    def __init__(self, source: Source, count: int, is_warped: bool) -> None:
        self._source, self._count, self._is_warped = source, count, is_warped
        self.key = source.key, "crops", count, is_warped
        self.uses, self.ports, self.outputs = source.uses, source.ports, source.outputs
        self.scalars = source.scalars.difference(_RGB) if is_warped else source.scalars
        self.resizable, self.edges = source.resizable, source.edges + 1

    def graph(self, params: Params, inputs: Collection[str]) -> Graph:
        single = self._source.graph(_without_sheet(params), [name for name in inputs if name in self.ports])
        nodes = []
        for node in single.nodes:
            if node.name != PREPARATION:
                nodes.append(for_batch(node, self._count, single.nodes) if self._count > 1 else node)
                continue
            if self._is_warped:
                own = {name: getattr(node.params, name) for name in _RGB} | {SHEET_SIZE: params[SHEET_SIZE]}
                warp = INTERNAL["warp_crops"]
                reads = {**node.reads, WARPS: WARPS}
                nodes.append(Node("sheet", warp, validated(warp.parameters, own), reads, node.origins))
                node = node._replace(reads={"image": "sheet"})
            nodes.append(self._of_crops(node._replace(reads={**node.reads, PLACEMENTS: PLACEMENTS})))
        return Graph(tuple(nodes), single.outputs, single.constants, {})

    def _of_crops(self, node: Node) -> Node:
        params = node.params.model_copy(update=_RGB) if self._is_warped else node.params
        return node._replace(primitive=INTERNAL["prepare_crops"], params=params)

    def rebound(self, node: Node, params: Params) -> Node:
        rebound = self._source.rebound(node, _without_sheet(params))
        if rebound is node:
            return node
        return self._of_crops(rebound) if node.name == PREPARATION else for_batch(rebound, self._count)


def _without_sheet(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != SHEET_SIZE}
