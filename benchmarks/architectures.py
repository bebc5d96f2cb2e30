"""The architectures that are timed, with the side of the images that each usually takes."""

FAMILY_SIDES = {"resnet50": 224, "mobilenetv3": 224, "yolov8n": 640, "yolo11n": 640, "detr": 640}

_CLASSIFIERS = "resnet18 mobilenetv3 tf_efficientnet_b0 regnety_002 convnext_atto densenet shufflenet vit swin dinov2"
_DETECTORS = "detr rtdetr dfine rtdetr-l yolov3-tiny yolov5n yolov6n yolov8n yolov9t yolov10n yolo11n yolo12n yolo26n"

ZOO_SIDES = {
    **dict.fromkeys(_CLASSIFIERS.split(), 224),
    "mobilevit_xxs": 256,
    "unet": 256,
    "ssdlite": 320,
    "deeplab": 512,
    "segformer": 512,
    **dict.fromkeys([*_DETECTORS.split(), "yolo11n-seg", "yolo11n-pose"], 640),
}

TRANSFORMER_SIDES = {"clip-b32": 224, "siglip-b16": 224, "dinov2-small": 224, "depth-anything": 518}
CONVOLUTIONAL_SIDES = {
    "arcface": 112,
    "upscaler": 256,
    **dict.fromkeys(("convnext_tiny", "efficientnetv2_s", "mobilenetv2_100", "resnext50_32x4d", "resnet101"), 224),
}
LARGER_SIDES = TRANSFORMER_SIDES | CONVOLUTIONAL_SIDES
