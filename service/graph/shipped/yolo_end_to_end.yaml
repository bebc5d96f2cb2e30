format: 1
summary: "Boxes from a head that needs no suppression: YOLOv10 or YOLO26."
inputs:
  head: {shape: [-1, -1, -1], description: "[B, N, 6]: corners, score, class."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox and clip."}
params:
  score_threshold: 0.25
  iou_threshold: 1
  max_detections: 300
  input_size: 640
  letterbox: center
  layout: nhwc
  normalized: false
  encoding: corners
  order: xy
  box_column: 0
  score_column: 4
  class_column: 5
  clip: restored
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
      first_channel: $score_column
      class_count: 1
      channel_count: 6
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
      first_channel: $box_column
  - name: numbers
    primitive: gather_channels
    inputs: {data: [head], indices: candidates.indices}
    params: {layout: $layout, scale: $scale, zero_point: $zero_point, first_channel: $class_column}
  - {name: classes, primitive: cast, inputs: {data: numbers}, params: {dtype: int64}}
  # No overlap is above 1, so by default this only sorts and cuts.
  - name: kept
    primitive: nms
    inputs:
      boxes: decoded.boxes
      scores: candidates.scores
      classes: classes
      batch_indices: candidates.batch_indices
    params: {max_detections: $max_detections, iou_threshold: $iou_threshold}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: candidates.batch_indices, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox, clip: $clip}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
example:
  inputs:
    head: [[[100, 120, 200, 260, 0.9, 17], [0, 0, 50, 50, 0.1, 3]]]
