"""A whole network in PyTorch's best ordinary form: batch normalisation folded, cuDNN tuned, and in a CUDA graph."""

from itertools import pairwise

import numpy as np
import torch
from torch.nn.utils import fuse_conv_bn_eval

from benchmarks.peers.networks import module_of
from benchmarks.peers.with_torch_calls import Call


def _folded(network: torch.nn.Module) -> torch.nn.Module:
    for parent in list(network.modules()):
        for (name, first), (next_name, second) in pairwise(list(parent.named_children())):
            if isinstance(first, torch.nn.Conv2d) and isinstance(second, torch.nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, next_name, torch.nn.Identity())
    return network


def in_a_graph(work: tuple[str, bool, np.ndarray, str], device: str, tf32: bool = False) -> Call:
    name, trained, images, precision = work
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = tf32, False
    network, batch, graph = (
        _folded(module_of(name, trained)).to(device),
        torch.from_numpy(images).to(device),
        torch.cuda.CUDAGraph(),
    )
    if precision == "float16":
        network, batch = (each.half().to(memory_format=torch.channels_last) for each in (network, batch))
    with torch.no_grad():
        for _ in range(3):
            network(batch)
        with torch.cuda.graph(graph):
            found = network(batch)

    def call(held: object = (network, batch)) -> list[torch.Tensor]:
        graph.replay()
        return [found[0] if isinstance(found, tuple) else found]

    return call


def in_a_graph_with_tf32(work: tuple[str, bool, np.ndarray, str], device: str) -> Call:
    return in_a_graph(work, device, tf32=True)
