"""Winograd's method as a GPU runs it. `make oclgrind` runs this file too."""

from dataclasses import replace

import numpy as np
import pytest

from clserve.kernels.network.convolution import Convolution
from clserve.kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from clserve.kernels.network.functions import ACTIVATIONS, Function
from clserve.kernels.network.staged_winograd import STAGED_WINOGRAD_VARIANTS, StagedWinograd, staged_winograd_pays
from clserve.kernels.network.strided import Strided
from clserve.kernels.network.window import AS_SLOPES, Epilogue, Window
from clserve.kernels.selector import Candidate
from clserve.plan import DeviceTraits
from tests.kernels.test_network import images, lengths, pick

GENERAL, SPECIALISED = STAGED_WINOGRAD_VARIANTS
SMALL_GPU = DeviceTraits("gpu", 24, 256, 2**16, 2**28, shares_host_memory=True)
H100 = DeviceTraits("gpu", 132, 1024, 49152, has_tensor_cores=True)
PADDED = Window((3, 3), before=(1, 1), after=(1, 1))


def layer(kind, batch, side, depth, channels, window=PADDED):
    target = Strided.dense((batch, *window.sides((side, side)), channels))
    return kind(Strided.dense((batch, side, side, depth)), target, window)


@pytest.mark.parametrize("types", [("float32",), ("float16", "float16", "float32")], ids=["float32", "float16"])
def test_random_layers_in_any_number_of_turns(harness, types):
    random, turns = np.random.default_rng(0), set()
    for number in range(2 if harness.simulated else 30):
        window = Window((3, 3), before=(pick(random, 0, 1, 2), 1), after=(pick(random, 0, 1), pick(random, 0, 2)))
        sides = (2 + each for each in lengths(random, 2, 5 if harness.simulated else 20))
        source = (pick(random, 1, 3), *sides, pick(random, 16, 48))
        target = (source[0], *window.sides(source[1:3]), pick(random, 16, 32, 80))
        epilogue = Epilogue(Function(pick(random, *ACTIVATIONS), 0.1, 0.9), pick(random, 0, 1, 2, AS_SLOPES))
        residual = images(random, target) if epilogue.adds else None
        operation = StagedWinograd(images(random, source), images(random, target), window, 1, epilogue, residual)
        operation = operation.with_types([pick(random, *types) for _ in range(3)], pick(random, *types))
        device = harness.device._replace(kind="gpu", max_buffer_bytes=pick(random, 2**15, 2**17, 2**30))
        candidate = Candidate.of(operation, GENERAL if number else SPECIALISED, device, {"tile": 3})
        assert harness.fault(candidate) is None, operation
        assert max(each.nbytes for each in candidate.scratch) <= device.max_buffer_bytes
        turns.add(len(candidate.dispatches) // 3)
    assert harness.simulated or (1 in turns and max(turns) > 3)


def test_its_weights_give_the_direct_answer():
    random = np.random.default_rng(0)
    weights, biases = random.standard_normal((48, 32, 3, 3), np.float32), random.standard_normal(48, np.float32)
    operation = layer(StagedWinograd, 1, 8, 32, 48)
    for found, given in zip(operation.unpacked(operation.packed(weights, biases)), (weights, biases), strict=True):
        np.testing.assert_allclose(found, given, atol=1e-5)


@pytest.mark.parametrize("variant", STAGED_WINOGRAD_VARIANTS, ids=lambda each: each.name)
def test_the_product_and_the_transforms_are_checked_apart(variant):
    operation = layer(StagedWinograd, 1, 56, 16, 16)
    first, product, last = (candidate := Candidate.of(operation, variant, H100, {"tile": 0})).kernels
    assert candidate.trial(product).kernels == [product]
    for transform in (first, last):
        assert transform in (kernels := candidate.trial(transform).kernels)
        assert product not in kernels


def test_its_general_product_is_checked_as_thoroughly_as_any_convolution():
    staged = Candidate.of(layer(StagedWinograd, 1, 56, 64, 64), GENERAL, H100, {"tile": 0})
    direct = Candidate.of(layer(Convolution, 1, 56, 64, 64), CONVOLUTION_VARIANTS[0], H100, {"tile": 0})
    (spec,) = direct.kernels
    assert len(staged.trial(spec).plan.launches) == len(direct.trial(spec).plan.launches) > len(StagedWinograd.samples)


def test_it_is_for_wide_layers_that_tensor_cores_cannot_take():
    wide = layer(Convolution, 8, 28, 128, 128)
    assert staged_winograd_pays(wide, H100, in_float16=False)
    assert staged_winograd_pays(wide, SMALL_GPU, in_float16=True)
    assert not staged_winograd_pays(wide, H100, in_float16=True)
    assert not staged_winograd_pays(wide, SMALL_GPU._replace(kind="cpu"), in_float16=False)
    assert not staged_winograd_pays(wide, SMALL_GPU._replace(max_buffer_bytes=2**21), in_float16=False)
    for other in (
        layer(Convolution, 8, 112, 16, 16),
        layer(Convolution, 1, 7, 512, 512),
        layer(Convolution, 8, 28, 128, 136),
        layer(Convolution, 8, 56, 128, 128, PADDED._replace(strides=(2, 2))),
        replace(wide, groups=2),
    ):
        assert not staged_winograd_pays(other, SMALL_GPU, in_float16=False), other


def test_a_large_layer_takes_little_scratch_on_a_small_gpu():
    candidate = Candidate.of(layer(StagedWinograd, 1, 1024, 64, 64), GENERAL, SMALL_GPU)
    assert sum(each.nbytes for each in candidate.scratch) <= 2**25
