format: 1
summary: "Boxes from the head of YOLOv8 or YOLO11."
inputs:
  head: {shape: [-1, -1, -1], description: "[B, 4 + classes, N]: centre, size, then probabilities."}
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
  layout: nchw
  normalized: false
  encoding: center
  order: xy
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
      score_threshold: $score_threshold
      strict: $strict
      input_size: $input_size
      multi_label: $multi_label
      max_candidates: $max_candidates
      first_channel: 4
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [head], indices: candidates.indices}
    params:
      layout: $layout
      scale: $scale
      zero_point: $zero_point
      normalized: $normalized
      input_size: $input_size
      encoding: $encoding
      order: $order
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
    head: [[[100, 104, 400], [200, 200, 300], [80, 80, 60], [60, 60, 90], [0.9, 0.8, 0.1], [0.1, 0.1, 0.6]]]
    image_sizes: [[720, 1280]]
