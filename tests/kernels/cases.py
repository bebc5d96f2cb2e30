"""Seeded random requests. A kind fixes what is compiled in and draws the rest, so few kernels meet many shapes."""

from functools import partial

import numpy as np

from clserve.kernels.conversion import Conversion
from clserve.tensor import DTYPES, NUMBER_TYPES, TensorSpec, random_bits


def lengths(random, count, longest):
    return tuple(int(length) for length in random.integers(1, longest + 1, count))


def slice_rows(dtype, step, random):
    shape = (*lengths(random, 2, 5), int(random.integers(40, 700)))
    first, last = random.integers(0, 9, 2) + np.array([0, 1])
    index = f"::-1, :, {first}:-{last}:{step}" if step > 0 else f"..., -{last}:{first}:{step}"
    return "strided_slice", {"index": index}, {"data": random_bits(TensorSpec(dtype, shape), random)}


def slice_pixels(dtype, channels, index, random):
    shape = (int(random.integers(3, 9)), int(random.integers(24, 300)), channels)
    return "strided_slice", {"index": index}, {"data": random_bits(TensorSpec(dtype, shape), random)}


def slice_anything(dtype, random):
    shape = lengths(random, random.integers(0, 9), 4)
    entries = []
    for length in shape:
        start, stop = (random.choice(["", "", "", random.integers(-5, 6)]) for _ in range(2))
        entries.append(
            str(random.integers(-length, length))
            if random.random() < 0.1
            else f"{start}:{stop}:{random.choice([1, 1, -1, 2])}"
        )
    return "strided_slice", {"index": ", ".join(entries)}, {"data": random_bits(TensorSpec(dtype, shape), random)}


def reorg(dtype, mode, layout, stride, random):
    batch, channels = int(random.integers(2, 4)), int(random.integers(2, 7)) * (stride**2 if mode == "darknet" else 1)
    height, width = (int(side) * stride for side in random.integers(5, 14, 2))
    if layout == "nhwc" and mode != "darknet":
        channels += 20
    shape = (batch, channels, height, width) if layout == "nchw" else (batch, height, width, channels)
    params = {"mode": mode, "layout": layout, "stride": stride}
    return "reorg_yolo", params, {"data": random_bits(TensorSpec(dtype, shape), random)}


def transpose(dtype, axes, random):
    shape = [int(length) for length in random.integers(2, 5, len(axes))]
    shape[-1] += int(random.integers(14, 80))
    shape[axes[-1]] += int(random.integers(14, 80))
    return "transpose", {"axes": list(axes)}, {"data": random_bits(TensorSpec(dtype, tuple(shape)), random)}


def concat(dtype, axis, most_parts, multiple, random):
    shape, inputs = list(lengths(random, 3, 9)), {}
    for place in range(random.integers(most_parts // 2 + 1, most_parts + 1)):
        shape[axis] = multiple * int(random.integers(0 if place > 1 else 1, 40))
        inputs[f"data.{place}"] = random_bits(TensorSpec(dtype, tuple(shape)), random)
    return "concat", {"axis": axis}, inputs


def cast(source, target, random):
    (values,) = Conversion(source, target, int(random.integers(8, 3000))).random_inputs(random)
    return "cast", {"dtype": target}, {"data": values}


def one_hot(index_dtype, dtype, axis, depth, random):
    shape = (*lengths(random, 2, 4), int(random.integers(1, 25)) * random.choice([2, 8]) - random.integers(0, 2))
    indices = random.uniform(-depth - 2, depth + 2, shape)
    if index_dtype in NUMBER_TYPES[:8]:
        indices = indices.astype(np.int64)
    params = {
        "depth": depth,
        "axis": axis,
        "dtype": dtype,
        "negative_indices": random.choice(["ignore", "wrap"]).item(),
    }
    if dtype != "bool":
        params |= {"on_value": 77, "off_value": 3 if dtype[0] == "u" else -3}
    return "one_hot", params, {"indices": indices.astype(DTYPES[index_dtype])}


def one_hot_planes(index_dtype, dtype, depth, length, random):
    indices = random.integers(-depth - 2, depth + 2, (2, length + int(random.integers(0, 40))))
    params = {"depth": depth, "axis": 1, "dtype": dtype, "negative_indices": random.choice(["ignore", "wrap"]).item()}
    return "one_hot", params, {"indices": indices.astype(index_dtype)}


def pyramid(random, dtype, layout, images, channels, image_size, numbers=range(2, 6)):
    maps = {}
    for number in numbers:
        sides = [-(-side // 2**number) for side in image_size]
        shape = (images, channels, *sides) if layout == "nchw" else (images, *sides, channels)
        maps[f"p{number}"] = random.standard_normal(shape).astype(dtype)
    return maps


def boxes_in(random, count, image_size):
    """Boxes for every level, in pixels, some of them over the edge."""
    corners = random.uniform(-0.1, 0.9, (count, 2)) * image_size[::-1]
    sides = np.exp(random.uniform(np.log(2), np.log(700), (count, 1))) * random.uniform(0.4, 1.6, (count, 2))
    return np.hstack([corners, corners + sides]).astype(np.float32)


def roi_align(dtype, params, random):
    image_size = lengths(random, 2, 200) + np.array([40, 40])
    images, per_image = lengths(random, 2, 3)
    per_image += 3
    channels = int(random.choice([1, 3, 8, 13, 20, 41, 68]))
    boxes = boxes_in(random, images * per_image, image_size)
    boxes[1] = boxes[1][random.choice(np.array([[2, 1, 0, 3], [2, 3, 0, 1], [0, 1, 0, 3]]))]
    numbers = range(2, 6)
    if params["convention"] == "matterport":
        params = params | {"image_size": (image_size * 2).tolist()}
        boxes = (boxes / np.tile(image_size[::-1], 2)).astype(np.float32)[:, [1, 0, 3, 2]]
    elif random.random() < 0.4:
        first = int(random.integers(1, 5))
        numbers = range(first, first + int(random.integers(1, 5)))
    inputs = pyramid(random, dtype, params.get("layout", "nchw"), images, channels, image_size, numbers)
    if random.random() < 0.5:
        inputs |= {"boxes": boxes, "batch_indices": random.integers(0, images, len(boxes)).astype(np.int32)}
    else:
        inputs["boxes"] = boxes.reshape(images, per_image, 4)
    return "pyramid_roi_align", params, inputs


KINDS = [
    *(partial(slice_rows, dtype, step) for dtype, step in (("uint8", 1), ("int8", -1), ("bool", 2), ("uint8", 7))),
    *(partial(slice_rows, dtype, step) for dtype, step in (("float16", 1), ("bfloat16", -2), ("float32", 1))),
    *(partial(slice_rows, dtype, step) for dtype, step in (("float32", 3), ("uint32", -11), ("float64", -1))),
    partial(slice_pixels, "uint8", 3, "..., ::-1"),
    partial(slice_pixels, "uint8", 3, "1:, -2:2:-1, ::-1"),
    partial(slice_pixels, "uint8", 3, ":, ::-1"),
    partial(slice_pixels, "uint8", 4, "..., 2::-1"),
    partial(slice_pixels, "int16", 3, "::2, ::2"),
    partial(slice_pixels, "float32", 3, ":, 1:, ::-1"),
    partial(slice_pixels, "float32", 85, "..., 1:5"),
    partial(slice_pixels, "int64", 4, "..., 1:"),
    partial(slice_anything, "uint16"),
    partial(slice_anything, "uint64"),
    partial(reorg, "float32", "darknet", "nchw", 2),
    partial(reorg, "uint8", "focus", "nchw", 2),
    partial(reorg, "float16", "space_to_depth", "nchw", 3),
    partial(reorg, "int64", "pixel_unshuffle", "nchw", 5),
    partial(reorg, "float32", "darknet", "nhwc", 2),
    partial(reorg, "int16", "focus", "nhwc", 2),
    partial(reorg, "float32", "space_to_depth", "nhwc", 3),
    partial(reorg, "uint8", "pixel_unshuffle", "nhwc", 2),
    partial(transpose, "float32", (0, 2, 1)),
    partial(transpose, "uint8", (3, 1, 0, 2)),
    partial(transpose, "int64", (1, 0, 2)),
    partial(concat, "uint8", -1, 3, 1),
    partial(concat, "float16", 1, 8, 1),
    partial(concat, "float32", 2, 20, 4),
    partial(concat, "int64", 0, 90, 1),
    partial(cast, "uint8", "float32"),
    partial(cast, "float32", "float16"),
    partial(cast, "float64", "int8"),
    partial(cast, "int64", "bfloat16"),
    partial(cast, "bfloat16", "bool"),
    partial(one_hot, "int64", "float32", -1, 21),
    partial(one_hot, "int32", "float32", 1, 5),
    partial(one_hot, "uint8", "bool", -1, 3),
    partial(one_hot, "int8", "uint8", 0, 40),
    partial(one_hot, "float16", "bfloat16", 3, 8),
    partial(one_hot, "float64", "int64", -2, 7),
    partial(one_hot, "uint64", "float64", -1, 1),
    partial(one_hot, "int16", "float16", -1, 130),
    partial(one_hot, "int32", "uint8", -1, 128),
    partial(one_hot_planes, "int64", "float32", 3, 2100),
    partial(one_hot_planes, "int16", "uint8", 255, 128),
    partial(one_hot_planes, "int16", "uint8", 256, 128),
    partial(roi_align, "float32", {"convention": "torchvision"}),
    partial(roi_align, "float32", {"convention": "torchvision", "layout": "nhwc", "pool_size": [3, 5]}),
    partial(roi_align, "float16", {"convention": "torchvision", "pool_size": 14}),
    partial(roi_align, "float32", {"convention": "detectron2", "pool_size": [5, 2]}),
    partial(roi_align, "float16", {"convention": "detectron2", "layout": "nhwc", "pool_size": 3}),
    partial(roi_align, "float32", {"convention": "openvino", "aligned": True, "sampling_ratio": 3, "pool_size": 1}),
    partial(roi_align, "float32", {"convention": "matterport", "pool_size": [4, 1]}),
    partial(roi_align, "float32", {"convention": "matterport", "layout": "nhwc"}),
]


def kind_name(kind):
    words = [word for part in kind.args for word in (part.values() if isinstance(part, dict) else [part])]
    return "-".join(map(str, [kind.func.__name__, *words])).replace(" ", "")


def draw(kind, count):
    random = np.random.default_rng(list(kind_name(kind).encode()))
    return [kind(random) for _ in range(count)]
