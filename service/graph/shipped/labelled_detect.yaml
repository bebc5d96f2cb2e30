format: 1
summary: "Boxes from the labels, boxes and scores of RT-DETR or D-FINE."
inputs:
  labels: {shape: [-1, -1], description: "[B, queries]: classes."}
  boxes: {shape: [-1, -1, 4], description: "[B, queries, 4]: corners, in the pixels of orig_target_sizes."}
  scores: {shape: [-1, -1], description: "[B, queries]."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox."}
params:
  score_threshold: 0.5
  max_detections: 300
  input_size: null  # with image_sizes: the height and width that orig_target_sizes gave
  letterbox: stretch
  normalized: false
  order: xy
  clip: never
  strict: true
nodes:
  - {name: columns, primitive: strided_slice, inputs: {data: scores}, params: {index: "..., None"}}
  - name: candidates
    primitive: select
    inputs: {data: [columns]}
    params: {score_threshold: $score_threshold, strict: $strict, layout: nhwc}
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [boxes], indices: candidates.indices}
    params: {layout: nhwc, encoding: corners, order: $order}
  - {name: integers, primitive: cast, inputs: {data: labels}, params: {dtype: int64}}
  - {name: flat, primitive: reshape, inputs: {data: integers}, params: {shape: [-1]}}
  - {name: classes, primitive: gather, inputs: {data: flat, indices: candidates.indices}}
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
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: $letterbox, normalized: $normalized, clip: $clip}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
example:
  inputs:
    labels: [[17, 3]]
    boxes: [[[100, 120, 200, 260], [0, 0, 50, 50]]]
    scores: [[0.9, 0.1]]
