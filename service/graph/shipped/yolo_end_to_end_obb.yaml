format: 1
summary: "Rotated boxes from YOLO26's end-to-end head."
inputs:
  head: {shape: [-1, -1, -1], description: "[B, N, 7]: centre, size, score, class, angle."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox."}
params:
  score_threshold: 0.25
  max_detections: 300
  input_size: 640
  letterbox: center
  layout: nhwc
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
      strict: $strict
      first_channel: 4
      class_count: 1
      trailing_shape: [2]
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
  - name: numbers
    primitive: gather_channels
    inputs: {data: [head], indices: candidates.indices}
    params: {layout: $layout, scale: $scale, zero_point: $zero_point, first_channel: 5}
  - {name: classes, primitive: cast, inputs: {data: numbers}, params: {dtype: int64}}
  # No overlap is above 1, so this only sorts and cuts.
  - name: kept
    primitive: nms
    inputs:
      boxes: decoded.boxes
      scores: candidates.scores
      classes: classes
      batch_indices: candidates.batch_indices
    params: {max_detections: $max_detections, iou_threshold: 1}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: candidates.batch_indices, indices: kept}}
  - {name: kept_anchors, primitive: gather, inputs: {data: candidates.indices, indices: kept}}
  - name: kept_angles
    primitive: gather_channels
    inputs: {data: [head], indices: kept_anchors}
    params: {layout: $layout, scale: $scale, zero_point: $zero_point}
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
    head: [[[100, 200, 80, 60, 0.9, 3, 0.5]]]
