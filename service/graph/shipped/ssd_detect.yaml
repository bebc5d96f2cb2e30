format: 1
summary: "Boxes and keypoints from an SSD's regressors, scores and anchors. The defaults are BlazeFace's."
inputs:
  regressors: {shape: [-1, -1, -1], description: "[B, N, 4 + 2 * keypoints]."}
  scores: {shape: [-1, -1, -1], description: "[B, N, classes]."}
  anchors: {description: "[N, 4]: centre and size, as fractions of the input."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox and clip."}
params:
  score_threshold: 0.5
  iou_threshold: 0.3
  max_detections: 300
  input_size: 128
  letterbox: center
  class_agnostic: false
  multi_label: false
  max_candidates: 30000
  activation: sigmoid
  background: none
  encoding: offsets
  weights: [128, 128, 128, 128]
  keypoints: 6
  order: xy
  anchor_format: center
  normalized: true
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
    inputs: {data: [regressors], indices: candidates.indices, anchors: anchors}
    params:
      layout: nhwc
      scale: $box_scale
      zero_point: $box_zero_point
      encoding: $encoding
      weights: $weights
      keypoints: $keypoints
      order: $order
      anchor_format: $anchor_format
      normalized: $normalized
      input_size: $input_size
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
  - {name: kept_points, primitive: gather, inputs: {data: decoded.keypoints, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox}
  - name: restored_points
    primitive: restore_boxes
    inputs: {boxes: kept_points, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox, clip: never}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
  keypoints: restored_points
example:
  inputs:
    regressors: [[[2, -3, 40, 50, -8, -9], [0, 0, 9, 9, 0, 0]]]
    scores: [[[2.5], [-4]]]
    anchors: [[0.5, 0.5, 1, 1], [0.25, 0.25, 1, 1]]
  params: {keypoints: 1}
