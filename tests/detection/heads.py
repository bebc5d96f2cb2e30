"""The same two objects as each kind of head would give them, in a photograph of 1280 by 720 letterboxed to 640."""

import numpy as np

SIZES = [[720, 1280]]
# In the input, where the photograph has half its size and starts 140 pixels down.
CORNERS = np.float32([[100, 160, 200, 300], [400, 240, 460, 330]])
BOXES = (CORNERS - [0, 140, 0, 140]) * 2
CENTRES = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
SCORES, CLASSES = np.float32([0.9, 0.6]), [17, 2]
POINTS = np.float32([[[110 + 3 * each, 170 + 5 * each, each / 17] for each in range(17)]] * 2)
ANGLES = np.float32([[np.pi / 2], [0]])
COEFFICIENTS = np.eye(2, 32, dtype=np.float32)
PROTOTYPES = np.zeros((1, 32, 160, 160), np.float32)
# The first object is the left half of its box, and the second the whole of its own.
PROTOTYPES[0, 0], PROTOTYPES[0, 1] = 37 - np.arange(160), 1


def probabilities(classes=80):
    return np.eye(classes, dtype=np.float32)[CLASSES] * SCORES[:, None]


def rows(count, *columns):
    """The better object comes last, and the other rows are empty."""
    head = np.zeros((1, count, sum(np.reshape(each, (2, -1)).shape[1] for each in columns)), np.float32)
    head[0, [count - 2, 7]] = np.hstack([np.reshape(each, (2, -1)) for each in columns])
    return head


def one_to_many(*more, classes=80):
    """The better object is found twice."""
    head = rows(8400, CENTRES, probabilities(classes), *more)
    head[0, 99] = head[0, -2]
    head[0, 99, 4 + CLASSES[0]] = 0.8
    return np.ascontiguousarray(head.swapaxes(1, 2))


def yolox():
    head = np.zeros((1, 8400, 85), np.float32)
    for centre, scores, (stride, first) in zip(CENTRES, probabilities(), ((32, 8000), (16, 6400)), strict=True):
        column, row = (centre[:2] // stride).astype(int) - [1, 0]
        box = *(centre[:2] / stride - [column, row]), *np.log(centre[2:] / stride)
        head[0, first + row * (640 // stride) + column] = *box, 1, *scores
    return head


def logits(classes):
    shares = rows(300, probabilities(classes)).clip(1e-4)
    return np.log(shares / (1 - shares))


HEADS = {
    "yolo_pose": lambda: {"head": one_to_many(POINTS)},
    "yolo_obb": lambda: {"head": one_to_many(ANGLES, classes=20)},
    "yolo_end_to_end": lambda: {"head": rows(300, CORNERS, SCORES, CLASSES)},
    "yolo_end_to_end_pose": lambda: {"head": rows(300, CORNERS, SCORES, CLASSES, POINTS)},
    "yolo_end_to_end_obb": lambda: {"head": rows(300, CENTRES, SCORES, CLASSES, ANGLES)},
    "yolo_end_to_end_segment": lambda: {
        "head": rows(300, CORNERS, SCORES, CLASSES, COEFFICIENTS),
        "prototypes": PROTOTYPES,
    },
    "yolox_detect": lambda: {"head": yolox()},
    "decoded_detect": lambda: {"boxes": rows(8400, CORNERS), "scores": rows(8400, probabilities())},
    "rows_detect": lambda: {"rows": rows(10, [0, 0], CORNERS, SCORES, CLASSES)[0]},
    "rtdetr_detect": lambda: {"boxes": rows(300, CENTRES / 640), "logits": logits(80)},
    "labelled_detect": lambda: {
        "labels": rows(300, CLASSES)[..., 0].astype(np.int64),
        "boxes": rows(300, CORNERS),
        "scores": rows(300, SCORES)[..., 0],
    },
}
