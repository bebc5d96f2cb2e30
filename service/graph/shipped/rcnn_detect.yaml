format: 1
summary: "Faster R-CNN's detections: each proposal refined for each class."
inputs:
  logits: {shape: [-1, -1], description: "[R, 1 + classes], the background first."}
  deltas: {shape: [-1, -1], description: "[R, 4 * (1 + classes)]."}
  proposals: {description: "[R, 4]: the boxes from rcnn_proposals."}
  batch_indices: {description: "[R], from rcnn_proposals too."}
  input_sizes: {optional: true, description: "[B, 2]: each resized image, before padding, which boxes are clipped to."}
  image_sizes: {optional: true, description: "[B, 2]: the original heights and widths, to scale the boxes to."}
params:
  score_threshold: 0.05
  iou_threshold: 0.5
  max_detections: 100
  input_size: null  # required without input_sizes
  letterbox: stretch
  class_agnostic: false
  min_size: 0.01
  weights: [10, 10, 5, 5]
  max_candidates: 100000  # for the whole batch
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
      score_threshold: $score_threshold
      strict: $strict
      max_candidates: $max_candidates
      scale: $score_scale
      zero_point: $score_zero_point
      activation: softmax
      background: first
      multi_label: true
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [deltas], indices: candidates.indices, classes: candidates.classes, anchors: proposals}
    params: {weights: $weights, scale: $box_scale, zero_point: $box_zero_point, encoding: deltas}
  - {name: images, primitive: gather, inputs: {data: batch_indices, indices: candidates.indices}}
  - name: clipped
    primitive: restore_boxes
    inputs: {boxes: decoded.boxes, batch_indices: images, input_sizes: input_sizes}
    params: {input_size: $input_size, clip: always}
  - name: kept
    primitive: nms
    inputs: {boxes: clipped, scores: candidates.scores, classes: candidates.classes, batch_indices: images}
    params:
      iou_threshold: $iou_threshold
      max_detections: $max_detections
      class_agnostic: $class_agnostic
      min_size: $min_size
  - {name: kept_boxes, primitive: gather, inputs: {data: clipped, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: candidates.classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: images, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes, input_sizes: input_sizes}
    params: {input_size: $input_size, letterbox: $letterbox}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
  rois: kept_boxes
example:
  inputs:
    logits: [[0, 3]]
    deltas: [[0, 0, 0, 0, 1, 0, 0.5, 0]]
    proposals: [[10, 10, 50, 30]]
    batch_indices: [0]
  params: {input_size: 100}
