"""FFmpeg's filters. Unlike `VideoFrame.reformat`, they follow the same colour tags in every version of PyAV."""

from functools import lru_cache
from threading import get_ident

import av
from av.filter import Graph


@lru_cache(16)
def _graph(thread: int, filters: tuple[str, ...]) -> Graph:
    """A graph serves only one thread."""
    graph = Graph()
    nodes = [graph.add(*each.split("=", 1)) for each in filters]
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    return graph


def filtered(frame: av.VideoFrame, *filters: str) -> av.VideoFrame:
    """Each filter is written as on FFmpeg's command line."""
    source = f"buffer=video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
    graph = _graph(get_ident(), (f"{source}:colorspace={frame.colorspace}:range={frame.color_range}", *filters))
    graph.push(frame)
    result = graph.pull()
    assert isinstance(result, av.VideoFrame)
    return result
