"""Networks that end as real detectors do, on a 64-pixel input, each with the boxes that its own library would read."""

import numpy as np

from tests.models.building import Builder

SIDE, CLASSES = 64, 3


class Decoder:
    """`cells` has x and y for each row. Every tensor is [1, rows, columns]."""

    def __init__(self, strides=(8, 16, 32), repeats=1, divisor=1):
        self.build = build = Builder(5)
        images = build.input("images", [1, 3, SIDE, SIDE])
        images = build.Div(images, float(divisor))
        pooled = [build.AveragePool(images, kernel_shape=[each] * 2, strides=[each] * 2) for each in strides]
        self.maps = [each for each in pooled for _ in range(repeats)]
        grids = [np.indices((SIDE // each,) * 2).reshape(2, -1)[::-1].T for each in strides for _ in range(repeats)]
        self.cells = np.concatenate(grids)[None].astype(float)
        self.strides = np.repeat(np.repeat(strides, repeats), [*map(len, grids)])[None, :, None].astype(float)

    def raw(self, columns, gain=1.5):
        build = self.build
        levels = [build.Reshape(build.conv(each, 3, columns, gain=gain), [1, columns, -1]) for each in self.maps]
        return build.Transpose(build.Concat(*levels, axis=2), perm=[0, 2, 1])

    def scores(self, columns=CLASSES):
        return self.build.Sigmoid(self.raw(columns))

    def joined(self, *parts):
        return self.build.Concat(*parts, axis=2)

    def distances(self, encoding, unit=1, order=slice(None)):
        build, centres = self.build, (self.cells + 0.5)[..., order]
        near, far = (step(centres, build.Abs(self.raw(2))) for step in (build.Sub, build.Add))
        pair = (near, far) if encoding == "corners" else (build.Div(build.Add(near, far), 2.0), build.Sub(far, near))
        return build.Mul(self.joined(*pair), self.strides / unit)

    def best(self, scores):
        """Each row's best score, and its class."""
        return self.build.ReduceMax(scores, [2]), self.build.Cast(self.build.ArgMax(scores, axis=2), to=1)

    def top(self, boxes, scores):
        build, (best, classes) = self.build, self.best(scores)
        best, rows = build.TopK(best, [30], axis=1, outputs=2)
        return (
            build.GatherElements(boxes, build.Tile(rows, [1, 1, 4]), axis=1),
            best,
            build.GatherElements(classes, rows, axis=1),
        )

    def model(self, **outputs):
        return self.build.model(outputs)


def yolov8(encoding="center", unit=1, is_turned=False, divisor=1):
    """With a unit of SIDE, it is as converted from TensorFlow Lite."""
    decoder = Decoder(divisor=divisor)
    head = decoder.joined(decoder.distances(encoding, unit), decoder.scores())
    return decoder.model(output=head if is_turned else decoder.build.Transpose(head, perm=[0, 2, 1]))


def yolov6():
    decoder = Decoder()
    return decoder.model(
        output=decoder.joined(decoder.distances("center"), np.ones_like(decoder.strides), decoder.scores())
    )


def yolov5(is_in_place=False, landmarks=0):
    """Early releases assigned to slices, which exports as ScatterND. YOLOv5-Face has landmarks before its class."""
    decoder = Decoder(repeats=3)
    build, whole = decoder.build, decoder.scores(5 + CLASSES)
    centres, sizes, objectness, classes = build.Split(whole, [2, 2, 1, CLASSES], axis=2, outputs=4)
    centres = build.Mul(build.Add(build.Mul(centres, 2.0), decoder.cells - 0.5), decoder.strides)
    sizes = build.Mul(build.Pow(build.Mul(sizes, 2.0), 2.0), decoder.strides * [1.5, 2])
    if is_in_place:
        places = np.moveaxis(np.indices((*decoder.cells.shape[:2], 4)), 0, -1)
        return decoder.model(output=build.ScatterND(whole, places, decoder.joined(centres, sizes)))
    points = [decoder.raw(landmarks)] if landmarks else []
    return decoder.model(output=decoder.joined(centres, sizes, objectness, *points, classes))


def decoded_yolox():
    decoder = Decoder()
    build = decoder.build
    centres = build.Mul(build.Add(decoder.raw(2, 0.003), decoder.cells), decoder.strides)
    sizes = build.Mul(build.Exp(decoder.raw(2, 0.003)), decoder.strides)
    return decoder.model(output=decoder.joined(centres, sizes, decoder.scores(1), decoder.scores()))


def end_to_end(unit=1, places=(0, 1, 2), is_chosen=True):
    """DeepStream's exports have the same columns for every cell, and still need NMS."""
    decoder = Decoder()
    boxes, scores = decoder.distances("corners", unit), decoder.scores()
    parts = decoder.top(boxes, scores) if is_chosen else (boxes, *decoder.best(scores))
    return decoder.model(output=decoder.joined(*(parts[place] for place in places)))


def ultraface():
    decoder = Decoder(repeats=2)
    build, priors = decoder.build, decoder.strides / SIDE
    centres = build.Add(build.Mul(build.Mul(decoder.raw(2), 0.1), priors), (decoder.cells + 0.5) * priors)
    halves = build.Div(build.Mul(build.Exp(build.Mul(decoder.raw(2), 0.2)), priors), 2.0)
    boxes = decoder.joined(build.Sub(centres, halves), build.Add(centres, halves))
    return decoder.model(scores=build.Softmax(decoder.raw(2, 6)), boxes=boxes)


def apart(unit=1, order=slice(None), is_padded=False):
    """TensorFlow has y first. The exports of YOLOv4 have an axis to spare."""
    decoder = Decoder()
    boxes = decoder.distances("corners", unit, order)
    return decoder.model(first=decoder.build.Unsqueeze(boxes, [2]) if is_padded else boxes, second=decoder.scores())


def detection_output():
    """As OpenVINO's SSDs end: the image, the class, the score, and corners in fractions."""
    decoder = Decoder()
    boxes, scores, classes = decoder.top(decoder.distances("corners", SIDE), decoder.scores())
    rows = decoder.joined(np.zeros((1, 30, 1)), classes, scores, boxes)
    return decoder.model(output=decoder.build.Unsqueeze(rows, [1]))
