"""The estimate by which a server refuses heavy requests, against times that were recorded on a GPU."""

import pytest

from benchmarks.worst_cases import requests
from clserve.compiler.duration import worst_seconds
from clserve.compiler.lower import lower
from clserve.engine.service import Service
from clserve.plan import DeviceTraits
from clserve.settings import DeviceSettings

H200 = DeviceTraits("gpu", 132, 1024, 48 * 2**10, 2**35, has_tensor_cores=True, has_warpgroups=True)
# From `python -m benchmarks.worst_cases`.
MICROSECONDS_ON_H200 = {
    "sine": 24,
    "power": 46,
    "remainder": 41,
    "mish": 21,
    "softplus": 25,
    "integer power": 126,
    "integer quotient": 66,
    "square product": 388,
    "tiny products": 1119,
    "thin product": 422,
    "shallow attention": 952,
    "deep attention": 477,
    "depthwise convolution": 209,
    "wide depthwise convolution": 102,
    "grouped convolution": 771,
    "convolution of one channel": 377,
    "dense convolution": 547,
    "grid sample of 1": 17,
    "pool of 1": 62,
    "resize of 1": 7,
    "grid sample of 64": 810,
    "pool of 64": 710,
    "resize of 64": 157,
    "softmax of pairs": 41,
    "sum down columns": 28,
    "top k": 3844,
    "gather of elements": 60,
    "whole maps of 8": 11_723,
    "dense samples of 8": 8119,
    "a large middle map of 8": 329,
    "whole maps of 256": 20_617,
    "dense samples of 256": 15_258,
    "a large middle map of 256": 1484,
    "a crowd": 9286,
    "a rotated crowd": 11_334,
    "eight axes": 77,
    "a square": 22,
    "scattered rows": 33,
    "scattered cells": 105,
    "pasted masks": 757,
    "large masks": 754,
    "one class": 20,
    "every candidate": 29_913,
}


class NotRunError(Exception):
    pass


def test_no_time_on_an_h200_is_twice_its_estimate(monkeypatch):
    def estimate(service, request, *arguments, **keywords):
        graph = request.source.graph(request.params, request.specs)
        raise NotRunError(sum(worst_seconds(lower(graph, request.specs, graph.primitive is None, H200), H200).values()))

    monkeypatch.setattr(Service, "accept", estimate)
    ratios = {}
    for name, run in requests(DeviceSettings().device[0]):
        with pytest.raises(NotRunError) as stopped:
            run()
        ratios[name] = MICROSECONDS_ON_H200[name] / 1e6 / stopped.value.args[0]
    assert ratios.keys() == MICROSECONDS_ON_H200.keys()
    # An estimate that is far too high refuses requests for nothing.
    assert {name: ratio for name, ratio in ratios.items() if not 1 / 50 < ratio < 2} == {}
