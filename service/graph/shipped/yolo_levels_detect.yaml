format: 1
summary: "Boxes from YOLOv8 or YOLO11, cut before its decoding: one tensor for each level."
inputs:
  level0: {description: "[B, 4 * bins + classes, H, W], the finest level first."}
  level1: {optional: true}
  level2: {optional: true}
  level3: {optional: true}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox and clip."}
params:
  score_threshold: 0.25
  iou_threshold: 0.45
  max_detections: 300
  input_size: 640
  letterbox: center
  class_agnostic: false
  multi_label: false
  max_candidates: 30000
  bins: 16
  first_channel: 64  # 4 * bins
  activation: sigmoid
  layout: nchw
  scale: null
  zero_point: 0
  strict: true
nodes:
  - name: candidates
    primitive: select
    inputs: {data: [level0, level1, level2, level3]}
    params:
      layout: $layout
      scale: $scale
      zero_point: $zero_point
      score_threshold: $score_threshold
      strict: $strict
      multi_label: $multi_label
      max_candidates: $max_candidates
      activation: $activation
      first_channel: $first_channel
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [level0, level1, level2, level3], indices: candidates.indices}
    params:
      layout: $layout
      scale: $scale
      zero_point: $zero_point
      bins: $bins
      input_size: $input_size
      encoding: distances
  - name: kept
    primitive: nms
    inputs:
      boxes: decoded.boxes
      scores: candidates.scores
      classes: candidates.classes
      batch_indices: candidates.batch_indices
    params: {iou_threshold: $iou_threshold, max_detections: $max_detections, class_agnostic: $class_agnostic}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: candidates.classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: candidates.batch_indices, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
example:
  inputs:
    level0: {dtype: float32, shape: [1, 5, 1, 1], data: [0.25, 0.25, 0.5, 0.5, 2]}
  params: {input_size: 32, bins: 1, first_channel: 4}
