"""A whole network in PyTorch's best ordinary form: batch normalisation folded, cuDNN tuned, and in a CUDA graph."""

import os
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch.nn.utils import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from benchmarks.peers import larger, networks, zoo
from benchmarks.peers.with_torch_calls import Call

# Its checks of shapes read the device's memory, which a graph cannot.
os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"

# The collection, the name, whether it is trained, the images, and the precision.
Work = tuple[str, str, bool, np.ndarray, str]


class _Recording(TorchFunctionMode):
    """Keeps the arguments of each call of one function."""

    def __init__(self, function: Callable) -> None:
        super().__init__()
        self.function, self.calls = function, []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is self.function:
            self.calls.append(args)
        return result


class _ConstantsOnTheDevice(TorchFunctionMode):
    """Some networks make small tensors from lists as they run, which a graph cannot capture. Each is made once."""

    def __init__(self) -> None:
        super().__init__()
        self.made = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if (
            function is torch.Tensor.__setitem__
            and type(args[1]) is tuple
            and {*map(type, (*args[1], args[2]))} == {int}
        ):
            return args[0][args[1]].fill_(args[2])
        if function not in (torch.tensor, torch.as_tensor) or isinstance(args[0], torch.Tensor):
            return function(*args, **(kwargs or {}))
        if isinstance(args[0], float | int):
            return torch.full((), *args, **(kwargs or {}))
        if (key := repr((args, kwargs))) not in self.made:
            self.made[key] = function(*args, **(kwargs or {}))
        return self.made[key]


@torch.no_grad()
def _fold(network: torch.nn.Module, batch: torch.Tensor) -> None:
    """Each batch normalisation that takes a convolution's result goes into its weights."""
    order = []
    hooks = [
        each.register_forward_hook(lambda module, given, result: order.append((module, given[0], result)))
        for each in network.modules()
        if isinstance(each, torch.nn.Conv2d) or hasattr(each, "running_var")
    ]
    network(batch)
    for hook in hooks:
        hook.remove()
    for (first, _, result), (second, given, _) in pairwise(order):
        if isinstance(first, torch.nn.Conv2d) and getattr(second, "running_var", None) is not None and given is result:
            statistics = (
                second.running_mean,
                second.running_var,
                getattr(second, "eps", 1e-5),
                second.weight,
                second.bias,
            )
            first.weight, first.bias = fuse_conv_bn_weights(first.weight, first.bias, *statistics)
            # timm's normalisations hold their activations.
            second.forward = getattr(second, "act", torch.nn.Identity()).forward


def _prepared(work: Work, device: str, tf32: bool = False) -> tuple[torch.nn.Module, torch.Tensor]:
    collection, name, trained, images, precision = work
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = tf32, False
    if collection == "networks":
        network = networks.module_of(name, trained)
    else:
        network = {"zoo": zoo, "larger": larger}[collection].module_of(name, trained, images.shape[3])
    # The zoo has the form that exports, and this one has PyTorch's fused attention.
    for module in [network.network.backbone] if name == "depth-anything" else network.children():
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation({"": "sdpa"})
    batch = torch.from_numpy(images)
    _fold(network, batch[:1])
    network, batch = network.to(device), batch.to(device)
    if precision == "float16":
        network, batch = (each.half().to(memory_format=torch.channels_last) for each in (network, batch))
    return network, batch


@torch.no_grad()
def _captured(run: Callable[[], object]) -> Call:
    graph = torch.cuda.CUDAGraph()
    with torch.device("cuda"), _ConstantsOnTheDevice() as constants:
        for _ in range(3):
            run()
        with torch.cuda.graph(graph):
            found = tree_leaves(run())[:1]

    def call(held: object = (run, constants)) -> list[torch.Tensor]:
        graph.replay()
        return found

    return call


def in_a_graph(work: Work, device: str, tf32: bool = False) -> Call:
    network, batch = _prepared(work, device, tf32)
    return _captured(lambda: network(batch))


def in_a_graph_with_tf32(work: Work, device: str) -> Call:
    return in_a_graph(work, device, tf32=True)


@torch.no_grad()
def convolutions_alone(work: Work, device: str) -> Call:
    """With no bias, no activation and nothing between them."""
    network, batch = _prepared(work, device)
    with _Recording(torch.conv2d) as recording:
        network(batch)
    calls = [
        (source.contiguous(memory_format=torch.channels_last), weights, None, *rest)
        for source, weights, _, *rest in recording.calls
    ]
    return _captured(lambda: [torch.conv2d(*each) for each in calls])
