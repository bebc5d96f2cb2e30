format: 1
summary: "Boxes from decoded boxes and scores that come apart, as in YOLO-NAS."
inputs:
  boxes: {shape: [-1, -1, -1], description: "[B, N, 4]: corners."}
  scores: {shape: [-1, -1, -1], description: "[B, N, classes]: probabilities."}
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
  encoding: corners
  order: xy
  activation: none
  background: none
  layout: nhwc
  score_layout: nhwc
  normalized: false
  box_scale: null
  box_zero_point: 0
  score_scale: null
  score_zero_point: 0
  strict: true
nodes:
  - name: candidates
    primitive: select
    inputs: {data: [scores]}
    params:
      layout: $score_layout
      scale: $score_scale
      zero_point: $score_zero_point
      score_threshold: $score_threshold
      multi_label: $multi_label
      max_candidates: $max_candidates
      activation: $activation
      background: $background
      strict: $strict
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [boxes], indices: candidates.indices}
    params:
      layout: $layout
      scale: $box_scale
      zero_point: $box_zero_point
      normalized: $normalized
      input_size: $input_size
      encoding: $encoding
      order: $order
      only_boxes: true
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
    boxes: [[[60, 170, 140, 230], [370, 255, 430, 345]]]
    scores: [[[0.9, 0.1, 0], [0.1, 0.6, 0]]]
