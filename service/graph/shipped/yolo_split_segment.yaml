format: 1
summary: "Boxes and masks from YOLOv8 or YOLO11 as NPUs export it: three tensors for each level."
inputs:
  boxes0: {description: "[B, 4 * bins, H, W], the finest level first."}
  boxes1: {optional: true}
  boxes2: {optional: true}
  boxes3: {optional: true}
  scores0: {description: "[B, classes, H, W]."}
  scores1: {optional: true}
  scores2: {optional: true}
  scores3: {optional: true}
  coefficients0: {description: "[B, M, H, W]."}
  coefficients1: {optional: true}
  coefficients2: {optional: true}
  coefficients3: {optional: true}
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
  bins: 16
  activation: sigmoid
  layout: nchw
  box_scale: null
  box_zero_point: 0
  score_scale: null
  score_zero_point: 0
  coefficient_scale: null
  coefficient_zero_point: 0
  mask_size: null
  packed: false
  prototype_scale: null
  prototype_zero_point: 0
  strict: true
nodes:
  - name: candidates
    primitive: select
    inputs: {data: [scores0, scores1, scores2, scores3]}
    params:
      layout: $layout
      scale: $score_scale
      zero_point: $score_zero_point
      score_threshold: $score_threshold
      strict: $strict
      multi_label: $multi_label
      max_candidates: $max_candidates
      activation: $activation
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [boxes0, boxes1, boxes2, boxes3], indices: candidates.indices}
    params:
      layout: $layout
      scale: $box_scale
      zero_point: $box_zero_point
      bins: $bins
      input_size: $input_size
      encoding: distances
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
  - {name: kept_anchors, primitive: gather, inputs: {data: candidates.indices, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox}
  - name: masks
    primitive: prototype_masks
    inputs:
      prototypes: prototypes
      coefficients: [coefficients0, coefficients1, coefficients2, coefficients3]
      boxes: kept_boxes
      indices: kept_anchors
    params:
      input_size: $input_size
      letterbox: $letterbox
      mask_size: $mask_size
      packed: $packed
      prototype_scale: $prototype_scale
      prototype_zero_point: $prototype_zero_point
      layout: $layout
      scale: $coefficient_scale
      zero_point: $coefficient_zero_point
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
  masks: masks
example:
  inputs:
    boxes0: {dtype: int8, shape: [1, 4, 1, 1], data: [4, 4, 8, 6]}
    scores0: {dtype: int8, shape: [1, 2, 1, 1], data: [-90, 30]}
    coefficients0: [[[[1]]]]
    prototypes: [[[[1, -1], [-1, 1]]]]
  params: {input_size: 4, bins: 1, box_scale: 0.0625, score_scale: 0.1}
