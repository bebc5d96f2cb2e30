"""Seeded random requests for the detection primitives. Some values are wild, as a broken network's would be."""

from functools import partial

import numpy as np

from clserve.tensor import DTYPES, TensorSpec, random_bits
from tests.kernels.cases import lengths

WILD = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 0.0, -0.0, 3e38])


def with_wild(random, values, dtype="float32", share=0.02):
    with np.errstate(over="ignore"):
        return np.where(random.random(values.shape) < share, random.choice(WILD, values.shape), values).astype(
            DTYPES[dtype]
        )


def stored(random, dtype, shape, wild=0.002):
    if "int" in dtype:
        return random.integers(0, 256, shape).astype(dtype)
    return with_wild(random, random.normal(0, 2, shape), dtype, wild)


def head(random, dtype, layout, rank, channels, port="data", images=None):
    """The parameters, the levels, and the number of anchors in the whole batch."""
    images = 1 if rank == 2 else images or int(random.integers(1, 4))
    kinds = int(random.integers(1, 4))
    grids = [(side, side + 1) for side in sorted(lengths(random, random.integers(1, 4), 12), reverse=True)]
    levels = {}
    for place, grid in enumerate(grids):
        cells = grid if rank > 3 else (grid[0] * grid[1],)
        lead, depth = ((images, kinds), channels) if rank == 5 else ((images,)[: rank - 2], kinds * channels)
        shape = (*lead, *cells, depth) if layout == "nhwc" else (*lead, depth, *cells)
        levels[f"{port}.{place}"] = stored(random, dtype, shape)
    params = {"layout": layout, "anchors_per_cell": kinds}
    if "int" in dtype:
        params |= {"scale": random.uniform(0.01, 0.04, len(grids)).tolist(), "zero_point": 128 * (dtype[0] == "u")}
    return params, levels, images * kinds * sum(height * width for height, width in grids)


def maybe(random, **params):
    return {name: value for name, value in params.items() if random.random() < 0.5}


def select(dtype, layout, rank, activation, random):
    params, levels, _ = head(random, dtype, layout, rank, int(random.integers(8, 22)))
    threshold = random.uniform(-1, 4) if activation == "none" else random.uniform(0.02, 0.98)
    params |= {"activation": activation} | maybe(
        random,
        first_channel=3,
        end_channel=-2,
        objectness=1,
        background=random.choice(["first", "last"]).item(),
        multi_label=True,
        top_k=int(random.integers(1, 90)),
        max_candidates=int(random.integers(1, 200)),
        per_level=True,
    )
    return "select", params | ({"score_threshold": threshold} if random.random() < 0.8 else {}), levels


def decode(dtype, layout, rank, encoding, random):
    params, inputs, count = head(random, dtype, layout, rank, 17)
    params |= {"encoding": encoding, "input_size": 96} | maybe(random, first_channel=1, order="yx")
    if rank > 3:
        params["strides"] = [8, 16, 32.5][: len(inputs)]
        sizes = random.uniform(1, 50, (len(inputs), 2 * params["anchors_per_cell"])).tolist()
        params |= {"bins": int(random.integers(1, 5))} if encoding == "distances" else {"anchor_sizes": sizes}
    elif encoding in ("deltas", "offsets"):
        images = len(inputs["data.0"]) if rank > 2 else 1
        inputs["anchors"] = with_wild(random, random.uniform(0, 40, (count // images, 4)))
        params |= maybe(random, anchor_format="center", weights=[10, 9, 5, 4])
    else:
        params |= maybe(random, normalized=True, activation="sigmoid")
    if random.random() < 0.7:
        inputs["indices"] = random.integers(-2, count + 2, random.integers(1, 150)).astype(np.int32)
    if rank <= 3 and "indices" in inputs and random.random() < 0.5:
        inputs["classes"] = random.integers(-1, 6, len(inputs["indices"]))
    elif rank <= 3:
        params |= maybe(random, keypoints=3)
    return "decode_boxes", params, inputs


def clustered(random, count, clusters, extent=400):
    centres = random.uniform(0, extent, (clusters, 2))
    sides = random.uniform(0.03, 0.25, (clusters, 2)) * extent
    chosen = random.integers(0, clusters, count)
    centres, sides = (
        centres[chosen] + random.normal(0, 0.1, (count, 2)) * sides[chosen],
        sides[chosen] * random.uniform(0.8, 1.2, (count, 2)),
    )
    return np.hstack([centres - sides / 2, centres + sides / 2])


def nms(dtype, most, images, random, is_rotated=False):
    count = int(random.integers(most // 2 + 1, most + 1))
    boxes = clustered(random, count, max(count // 8, 1))
    boxes[::17] = boxes[::17, [2, 1, 0, 3]]
    inputs = {
        "boxes": with_wild(random, boxes.round(random.integers(-1, 3)), dtype, 0.005),
        "scores": with_wild(random, random.normal(0, 1, count).round(1), dtype),
        **maybe(random, classes=random.choice([0, 1, 33, -7, 2**40], count)),
    }
    if images:
        inputs["batch_indices"] = random.choice([-1, 4096, *random.integers(0, images, 5)], count).astype(np.int32)
    params = {"iou_threshold": random.choice([0, 0.1, 0.3, 0.5, 0.5, 0.7, 1]).item()}
    if is_rotated:
        # Overlaps must not be within rounding of the threshold, and ties of whole pixels would be.
        inputs["boxes"] = boxes.astype(np.float32)
        inputs["angles"] = with_wild(random, random.uniform(-1, 3, count))
        params["iou_threshold"] = random.uniform(0.1, 0.9)
    return "nms", params | maybe(random, score_threshold=-1, max_detections=count // 9, min_size=20), inputs


def gather(dtype, random):
    shape = lengths(random, random.integers(1, 4), 9)
    indices = random.integers(-shape[0] - 2, shape[0] + 2, random.integers(1, 200)).astype(
        random.choice(["int8", "int64"])
    )
    return "gather", {}, {"data": random_bits(TensorSpec(dtype, shape), random), "indices": indices}


def gather_channels(dtype, layout, rank, random):
    params, inputs, count = head(random, dtype, layout, rank, 17)
    params |= maybe(random, first_channel=2, shape=[4, 3])
    return "gather_channels", params, inputs | {"indices": random.integers(-2, count + 2, random.integers(1, 150))}


def rotate(random):
    count = int(random.integers(1, 200))
    return "rotate_boxes", {}, {"boxes": clustered(random, count, 3), "angles": random.uniform(-7, 7, count)}


def pad_rows(random):
    return "pad_rows", {}, {"data": with_wild(random, random.normal(0, 1, lengths(random, 2, 70)))}


def restore(letterbox, random):
    count, images = lengths(random, 2, 90)
    inputs = {
        "boxes": with_wild(
            random, random.uniform(-50, 700, (count, 4) if random.random() < 0.6 else (count, 3, random.integers(2, 4)))
        ),
        "batch_indices": random.integers(-1, images + 1, count),
        "image_sizes": random.choice([0, 1, 2**40, *lengths(random, 20, 3000)], (images, 2)),
        **maybe(random, input_sizes=random.integers(1, 700, (images, 2)).astype(np.int32)),
    }
    clip = random.choice(["restored", "always", "never"]).item()
    params = {"input_size": lengths(random, 2, 700), "letterbox": letterbox, "clip": clip}
    return "restore_boxes", params | maybe(random, normalized=True), inputs


def mask_boxes(random, count, size):
    corners = random.uniform(-0.2, 0.7, (count, 2))
    return with_wild(
        random,
        np.hstack([corners, corners + random.uniform(-0.05, 0.8, (count, 2))]) * np.tile(size[::-1], 2),
        share=0.04,
    )


def prototype_masks(dtype, layout, packed, random):
    images, channels, count = lengths(random, 3, 5)
    params, inputs, anchors = head(random, dtype, layout, 4, channels + 2, "coefficients", images)
    grid, size = lengths(random, 2, 30), lengths(random, 2, 70)
    inputs["prototypes"] = stored(
        random, dtype, (images, *grid, channels) if layout == "nhwc" else (images, channels, *grid)
    )
    inputs |= {"boxes": mask_boxes(random, count, size), "indices": random.integers(-1, anchors + 1, count)}
    params |= {
        "input_size": size,
        "packed": packed,
        "prototype_scale": 0.5,
        "prototype_zero_point": params.get("zero_point", 0),
    }
    return "prototype_masks", params | maybe(random, mask_size=lengths(random, 2, 90), letterbox="top_left"), inputs


def paste_masks(dtype, layout, packed, random):
    count, classes = lengths(random, 2, 5)
    grid, size = lengths(random, 2, 14), lengths(random, 2, 70)
    inputs = {
        "masks": stored(random, dtype, (count, *grid, classes) if layout == "nhwc" else (count, classes, *grid)),
        "boxes": mask_boxes(random, count, size),
        "classes": random.integers(0, classes + 1, count),
    }
    params = {"mask_size": size, "packed": packed, "layout": layout, "scale": 0.03 if "int" in dtype else 1}
    return "paste_masks", params | maybe(random, activation="none", threshold=0.4), inputs


def prepare_image(image_format, dtype, layout, random, resize="linear"):
    images, (height, width) = int(random.integers(1, 3)), lengths(random, 2, 40)
    channels = {"grey": (), "yuyv": (2,), "rgba": (4,), "bgra": (4,)}.get(image_format, (3,))
    is_planar = image_format in ("nv12", "i420")
    shape = (images, 3 * height, 2 * width) if is_planar else (images, height, 2 * width, *channels)
    params = {
        "input_size": [int(random.integers(1, 20)), int(random.integers(1, 300))],
        "letterbox": random.choice(["center", "top_left", "stretch", "crop", "stretch_crop"]).item(),
        "resize": resize,
        "image_format": image_format,
        "dtype": dtype,
        "layout": layout,
    }
    params["channels"] = count = int(random.choice([1, 3, 3, 4]))
    levels = {"mean": [120, 110, 100, 90], "std": [0.5, 1, 57, 2], "pad_value": [0, 9, 99, 255]}
    params |= maybe(random, channel_order="bgr", **{name: values[:count] for name, values in levels.items()})
    if is_planar or image_format == "yuyv":
        params |= maybe(random, color_matrix="bt709", color_range="full")
    inputs = {"image": random_bits(TensorSpec("uint8", shape), random)}
    if random.random() < 0.4:
        inputs |= {"boxes": mask_boxes(random, 5, (height, width)), "batch_indices": random.integers(-1, images + 1, 5)}
    return "prepare_image", params, inputs


def decode_faces(dtype, encoding, random):
    images, rows, columns = random.integers(1, 4, 3).tolist()
    coarsest = rows * columns * (2 if encoding == "scrfd" else 1)
    inputs = {
        f"{port}.{level}": stored(random, dtype, (images, coarsest * cells, channels))
        for port, channels in (("boxes", 4), ("keypoints", 10))
        for level, cells in enumerate((16, 4, 1))
    }
    inputs["indices"] = random.integers(-2, 21 * coarsest * images + 2, 90)
    inputs["image_sizes"] = random.choice([-1, 1, 90, 333, 2000, 2**40], (random.choice([1, images]), 2))
    params = {"encoding": encoding, "input_size": [32 * rows, 32 * columns], "resized": bool(random.integers(4))}
    return "decode_faces", params, inputs


KINDS = [
    partial(select, "float32", "nchw", 3, "none"),
    partial(select, "float32", "nhwc", 2, "softmax"),
    partial(select, "float16", "nchw", 4, "sigmoid"),
    partial(select, "float16", "nhwc", 3, "none"),
    partial(select, "int8", "nchw", 5, "softmax"),
    partial(select, "int8", "nhwc", 4, "sigmoid"),
    partial(select, "uint8", "nchw", 4, "none"),
    partial(select, "uint8", "nhwc", 5, "sigmoid"),
    partial(select, "bfloat16", "nchw", 3, "sigmoid"),
    partial(decode, "float32", "nchw", 3, "center"),
    partial(decode, "float64", "nhwc", 3, "corners"),
    partial(decode, "int8", "nchw", 4, "distances"),
    partial(decode, "float16", "nhwc", 4, "distances"),
    partial(decode, "uint8", "nhwc", 5, "yolov5"),
    partial(decode, "float32", "nchw", 5, "yolov3"),
    partial(decode, "float32", "nchw", 4, "yolov2"),
    partial(decode, "float32", "nhwc", 4, "deltas"),
    partial(decode, "float32", "nhwc", 2, "deltas"),
    partial(decode, "int16", "nhwc", 3, "offsets"),
    partial(nms, "float32", 3, 0),
    partial(nms, "float16", 70, 0),
    partial(nms, "float32", 1500, 0),
    partial(nms, "float64", 400, 3),
    partial(nms, "float32", 200, 4096),
    *(partial(gather, dtype) for dtype in ("bool", "float16", "float32", "int64")),
    *(partial(restore, letterbox) for letterbox in ("center", "top_left", "stretch")),
    partial(prototype_masks, "float32", "nchw", False),
    partial(prototype_masks, "float16", "nchw", True),
    partial(prototype_masks, "int8", "nhwc", False),
    partial(prototype_masks, "uint8", "nchw", True),
    partial(paste_masks, "float32", "nchw", False),
    partial(paste_masks, "float16", "nhwc", True),
    partial(paste_masks, "int8", "nchw", False),
    partial(prepare_image, "rgb", "float32", "nchw"),
    partial(prepare_image, "bgr", "float16", "nchw"),
    partial(prepare_image, "nv12", "float32", "nhwc"),
    partial(prepare_image, "nv12", "int8", "nchw"),
    partial(prepare_image, "bgr", "uint8", "nhwc"),
    partial(prepare_image, "i420", "float32", "nchw"),
    partial(prepare_image, "yuyv", "float32", "nhwc", resize="pillow_bilinear"),
    partial(prepare_image, "bgra", "float32", "nchw", resize="opencv"),
    partial(prepare_image, "grey", "float32", "nchw", resize="pillow_bicubic"),
    *(
        partial(prepare_image, "rgba", "float32", "nhwc", resize=each)
        for each in ("torchvision_bicubic", "cubic_uint8", "nearest")
    ),
    partial(nms, "float32", 200, 3, is_rotated=True),
    partial(gather_channels, "float16", "nchw", 3),
    partial(gather_channels, "int8", "nhwc", 4),
    partial(rotate),
    partial(decode_faces, "float32", "scrfd"),
    partial(decode_faces, "float16", "yunet"),
    partial(pad_rows),
]
