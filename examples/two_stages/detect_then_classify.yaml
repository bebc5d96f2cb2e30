format: 1
summary: "Finds objects with DETR, and has an ImageNet classifier name each one's crop. Nothing visits the host."
inputs:
  image: {dtype: uint8, description: "[H, W, 3]."}
  image_sizes: {description: "[1, 2]: its height and width."}
params:
  detector: detr-resnet-50
  classifier: resnet18
  input_size: [768, 1024]
  crop_size: 224
  score_threshold: 0.9
  max_detections: 8  # the classifier always runs on this many crops
nodes:
  - name: pixels
    primitive: prepare_image
    inputs: {image: image}
    params:
      input_size: $input_size
      letterbox: stretch
      resize: pillow_bilinear
      mean: &mean [123.675, 116.28, 103.53]
      std: &std [58.395, 57.12, 57.375]
  - {name: detector, model: $detector, inputs: {pixel_values: pixels}}
  - name: candidates
    primitive: select
    inputs: {data: [detector.logits]}
    params: {layout: nhwc, activation: softmax, background: last, score_threshold: $score_threshold}
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [detector.pred_boxes], indices: candidates.indices}
    params: {layout: nhwc, encoding: center}
  - name: kept
    primitive: nms
    inputs: {boxes: decoded.boxes, scores: candidates.scores}
    params: {iou_threshold: 1, max_detections: $max_detections}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: candidates.classes, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, image_sizes: image_sizes}
    params: {input_size: 1, letterbox: stretch}
  - name: crops
    primitive: prepare_image
    inputs: {image: image, boxes: restored}
    params: {input_size: $crop_size, letterbox: stretch, resize: pillow_bicubic, mean: *mean, std: *std}
  - {name: kinds, model: $classifier, inputs: {images: crops}}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  logits: kinds
