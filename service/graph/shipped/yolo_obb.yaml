format: 1
summary: "Rotated boxes from the head of YOLOv8 or YOLO11."
inputs:
  head: {shape: [-1, -1, -1], description: "[B, 4 + classes + 1, N]: centre, size, probabilities, angle."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox."}
params:
  score_threshold: 0.25
  iou_threshold: 0.45
  max_detections: 300
  input_size: 640
  letterbox: center
  class_agnostic: false
  multi_label: false
  max_candidates: 30000
  class_count: null
  layout: nchw
  normalized: false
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
      multi_label: $multi_label
      max_candidates: $max_candidates
      strict: $strict
      first_channel: 4
      class_count: $class_count
      trailing_shape: [1]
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
  - name: angles
    primitive: gather_channels
    inputs: {data: [head], indices: candidates.indices}
    params: {layout: $layout, scale: $scale, zero_point: $zero_point}
  - name: kept
    primitive: nms
    inputs:
      boxes: decoded.boxes
      scores: candidates.scores
      classes: candidates.classes
      batch_indices: candidates.batch_indices
      angles: angles
    params: {iou_threshold: $iou_threshold, max_detections: $max_detections, class_agnostic: $class_agnostic}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: candidates.classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: candidates.batch_indices, indices: kept}}
  - {name: kept_angles, primitive: gather, inputs: {data: angles, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox, clip: never, rotated: true}
  - {name: turned, primitive: rotate_boxes, inputs: {boxes: restored, angles: kept_angles}}
outputs:
  boxes: turned.boxes
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
  corners: turned.corners
example:
  inputs:
    head: [[[100], [200], [80], [60], [0.9], [0.5]]]
