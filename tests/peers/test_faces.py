"""Faces and warped crops beside InsightFace, OpenCV and ONNX Runtime. SAMPLES_FOLDER has the trained YuNet."""

import os
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from skimage import data

from clserve import Client
from clserve.kernels.detection.prepare_crops import placements_of
from clserve.kernels.detection.prepare_photograph import PhotographParameters
from clserve.kernels.detection.warps import face_warps, line_warps, sheet_for
from tests.kernels.test_crops import FACE, cut
from tests.models.building import answers, saved
from tests.models.face_networks import arcface, scrfd

pytestmark = pytest.mark.filterwarnings("ignore")
NOISE = np.random.default_rng(0).integers(0, 256, (900, 3000, 3), np.uint8)


def arrays(result):
    boxes, scores, points = (
        np.array([each[name] for each in result.predictions]) for name in ("box", "score", "keypoints")
    )
    return boxes, scores, points[..., :2]


def assert_within_a_level(found, expected):
    errors = np.abs(found.astype(int) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.03


def test_lines_are_cut_as_opencv_cuts_them(harness):
    random, square = np.random.default_rng(0), np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    sizes = np.array([[400, 30], [25, 90], [2900, 60], [60, 50]] * 3)[:, None]
    corners = np.float32(
        square * sizes + random.uniform(-20, (2950, 880), (12, 1, 2)) + random.uniform(-6, 6, (12, 4, 2))
    )
    for found, own in zip(cut(harness, line_warps(corners, "opencv_cubic"), NOISE), corners, strict=True):
        top, right, bottom, left = (int(np.linalg.norm(own[place] - own[(place + 1) % 4])) for place in range(4))
        width, height = max(top, bottom), max(left, right)
        matrix = cv2.getPerspectiveTransform(own, np.float32(square * (width, height)))
        line = cv2.warpPerspective(
            NOISE, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE, flags=cv2.INTER_CUBIC
        )
        assert_within_a_level(found, np.rot90(line, height / width >= 1.5))


@pytest.mark.parametrize("side", [112, 128, 224])
def test_faces_are_aligned_as_insightface_aligns_them(harness, side):
    from insightface.utils.face_align import norm_crop

    random = np.random.default_rng(side)
    points = (FACE @ [1, 1j] - 56 - 56j) * random.normal(0, 2, (9, 1, 2)).view(complex)[..., 0]
    points = np.stack([points.real, points.imag], axis=2) + random.normal(0, 4, (9, 5, 2))
    points = np.float32(points + random.uniform(0, 900, (9, 1, 2)))
    # A mirrored face is not mirrored back.
    points[0] = points[0, [1, 0, 2, 4, 3]]
    for found, own in zip(cut(harness, face_warps(points, side), NOISE), points, strict=True):
        assert_within_a_level(found, norm_crop(NOISE, own, side))


@pytest.mark.parametrize("sides", [("height", "width"), (160, 224)], ids=["free", "fixed"])
def test_scrfd_and_arcface_agree_with_insightface(harness, monkeypatch, tmp_path, sides):
    from insightface.app.common import Face
    from insightface.model_zoo import ArcFaceONNX, RetinaFace

    def resized_as_here(image, size):
        """At some ratios a few of our pixels are a level from OpenCV's, which would hide small faults in the head."""
        params = {
            "input_size": size[::-1],
            "letterbox": "stretch",
            "resize": "opencv",
            "dtype": "uint8",
            "layout": "nhwc",
        }
        (ours,) = harness.check("prepare_image", params, {"image": image.copy()})
        assert_within_a_level(ours, resize(image, size))
        return ours

    resize = cv2.resize
    monkeypatch.setattr(cv2, "resize", resized_as_here)
    detector = RetinaFace(str(saved(scrfd(sides), tmp_path / "scrfd.onnx")))
    detector.prepare(-1, input_size=(640, 640), det_thresh=0.7)
    recogniser, preparation = (
        ArcFaceONNX(str(saved(arcface(), tmp_path / "arcface.onnx"))),
        {"input_size": 112, "mean": 127.5, "std": 127.5},
    )
    with Client.local(models=tmp_path) as client:
        for image in (
            data.astronaut(),
            data.coffee(),
            data.chelsea()[:, 100:271],
            data.rocket().repeat(3, 0).repeat(3, 1),
        ):
            image = np.ascontiguousarray(image)
            boxes, scores, points = arrays(
                client.predict("scrfd", image, {"score_threshold": 0.7, "max_detections": 2000})
            )
            rows, keypoints = detector.detect(image[..., ::-1])
            assert len(boxes) == len(rows) > 0
            # Scores that are nearly equal may change places.
            order = np.abs(boxes - rows[:, None, :4]).max(axis=2).argmin(axis=1)
            np.testing.assert_allclose(scores[order], rows[:, 4], atol=1e-5)
            np.testing.assert_allclose(boxes[order], rows[:, :4], atol=2e-3)
            np.testing.assert_allclose(points[order], keypoints, atol=2e-3)

            table, windows, size = sheet_for(face_warps(points[order[:4]], 112))
            sheet = harness.check("warp_crops", {"sheet_size": size}, {"image": image, "warps": table})
            placements = placements_of(PhotographParameters.model_validate(preparation), windows)
            crops = harness.check("prepare_crops", preparation, {"image": sheet, "placements": placements})["output"]
            for found, own in zip(client.model("arcface", {"input.1": crops})["683"], keypoints, strict=False):
                assert recogniser.compute_sim(found, recogniser.get(image[..., ::-1], Face(kps=own))) > 0.9999


@pytest.mark.slow
def test_trained_yunet_agrees_with_onnx_runtime_and_opencv(cache_folder):
    path = Path(os.environ["SAMPLES_FOLDER"], "models", "yunet_n_dynamic.onnx")
    astronaut = data.astronaut()
    crowd = np.tile(astronaut[20:230, 130:323], (2, 3, 1))
    with Client.local(models=path) as client:
        for image, count in ((astronaut, 1), (crowd, 6), (astronaut[:301, 50:].copy(), 1)):
            boxes, scores, points = arrays(client.predict(path.stem, image))
            height, width, _ = image.shape
            padded = np.pad(image[..., ::-1], ((0, -height % 32), (0, -width % 32), (0, 0)))
            outputs = answers(onnx.load(path), {"input": np.float32(padded.transpose(2, 0, 1)[None])})
            expected = client.pipeline("yunet_detect", outputs, {"input_size": list(padded.shape[:2])})
            np.testing.assert_allclose(boxes, expected["boxes"], atol=1e-3)
            np.testing.assert_allclose(scores, expected["scores"], atol=1e-5)

            # OpenCV's score is the square root of the product.
            theirs = cv2.FaceDetectorYN.create(str(path), "", (width, height), 0.5**0.5, 0.45)
            rows = theirs.detect(image[..., ::-1].copy())[1]
            assert len(rows) == len(boxes) == count
            np.testing.assert_allclose(boxes, np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]), atol=1e-3)
            np.testing.assert_allclose(points.reshape(-1, 10), rows[:, 4:14], atol=1e-3)
            np.testing.assert_allclose(scores, rows[:, 14] ** 2, atol=1e-5)
