format: 1
summary: "Boxes and masks from the head and prototypes of YOLOv8 or YOLO11."
inputs:
  head: {shape: [-1, -1, -1], description: "[B, 4 + classes + M, N]: centre, size, probabilities, coefficients."}
  prototypes: {shape: [-1, -1, -1, -1], description: "[B, M, h, w]."}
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
  end_channel: -32  # minus M
  layout: nchw
  prototype_layout: null
  normalized: false
  scale: null
  zero_point: 0
  mask_size: null
  packed: false
  prototype_scale: null
  prototype_zero_point: 0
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
      multi_label: $multi_label
      max_candidates: $max_candidates
      end_channel: $end_channel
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
      encoding: center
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
  - {name: kept_anchors, primitive: gather, inputs: {data: candidates.indices, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox}
  - name: masks
    primitive: prototype_masks
    inputs: {prototypes: prototypes, coefficients: [head], boxes: kept_boxes, indices: kept_anchors}
    params:
      input_size: $input_size
      letterbox: $letterbox
      mask_size: $mask_size
      packed: $packed
      first_channel: $end_channel
      prototype_scale: $prototype_scale
      prototype_zero_point: $prototype_zero_point
      layout: $layout
      scale: $scale
      zero_point: $zero_point
      prototype_layout: $prototype_layout
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
  masks: masks
example:
  inputs:
    head: [[[2], [2], [4], [3], [0.9], [1]]]
    prototypes: [[[[1, -1], [-1, 1]]]]
  params: {input_size: 4, end_channel: -1}
