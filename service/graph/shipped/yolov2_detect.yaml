format: 1
summary: "Boxes from the raw grid of YOLOv2."
inputs:
  head: {description: "[B, anchors * (5 + classes), H, W]."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox and clip."}
params:
  score_threshold: 0.5
  iou_threshold: 0.45
  max_detections: 300
  input_size: 416
  letterbox: center
  class_agnostic: false
  multi_label: true
  max_candidates: 30000
  anchors_per_cell: 5
  anchor_sizes: [[0.57273, 0.677385, 1.87446, 2.06253, 3.33843, 5.47434, 7.88282, 3.52778, 9.77052, 9.16828]]
  layout: nchw
  scale: null
  zero_point: 0
  strict: true
nodes:
  - name: candidates
    primitive: select
    inputs: {data: [head]}
    params:
      layout: $layout
      scale: $scale
      zero_point: $zero_point
      anchors_per_cell: $anchors_per_cell
      score_threshold: $score_threshold
      strict: $strict
      multi_label: $multi_label
      max_candidates: $max_candidates
      activation: softmax
      objectness: 4
      first_channel: 5
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [head], indices: candidates.indices}
    params:
      layout: $layout
      scale: $scale
      zero_point: $zero_point
      anchors_per_cell: $anchors_per_cell
      anchor_sizes: $anchor_sizes
      input_size: $input_size
      encoding: yolov2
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
    head: {dtype: float32, shape: [1, 7, 1, 1], data: [0, 0, 0, 0, 3, -2, 2]}
  params: {input_size: 32, anchors_per_cell: 1, anchor_sizes: [[0.5, 0.75]]}
