format: 1
summary: "Boxes from DETR's logits and normalised boxes."
inputs:
  logits: {shape: [-1, -1, -1], description: "[B, queries, classes + 1]."}
  boxes: {shape: [-1, -1, 4], description: "[B, queries, 4]: centre and size, as fractions of the input."}
  image_sizes: {description: "[B, 2]: heights and widths."}
params:
  score_threshold: 0.5
  max_detections: 300
  input_size: 640
  letterbox: stretch
  activation: softmax
  background: last
  multi_label: false
  max_candidates: 30000
  encoding: center
  clip: never
  box_scale: null
  box_zero_point: 0
  score_scale: null
  score_zero_point: 0
  strict: true
nodes:
  - name: candidates
    primitive: select
    inputs: {data: [logits]}
    params:
      layout: nhwc
      scale: $score_scale
      zero_point: $score_zero_point
      score_threshold: $score_threshold
      strict: $strict
      multi_label: $multi_label
      max_candidates: $max_candidates
      activation: $activation
      background: $background
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [boxes], indices: candidates.indices}
    params: {layout: nhwc, scale: $box_scale, zero_point: $box_zero_point, encoding: $encoding, require_fractions: $strict}
  # No overlap is above 1, so this only sorts and cuts.
  - name: kept
    primitive: nms
    inputs:
      boxes: decoded.boxes
      scores: candidates.scores
      classes: candidates.classes
      batch_indices: candidates.batch_indices
    params: {max_detections: $max_detections, iou_threshold: 1}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: candidates.classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: candidates.batch_indices, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {clip: $clip, input_size: $input_size, letterbox: $letterbox, normalized: true}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
example:
  inputs:
    logits: [[[4, 0, 1], [0, 0, 5]]]
    boxes: [[[0.5, 0.5, 0.25, 0.5], [0.1, 0.1, 0.1, 0.1]]]
    image_sizes: [[480, 640]]
