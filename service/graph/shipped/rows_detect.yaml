format: 1
summary: "Boxes from finished rows for a whole batch, as in YOLO-NAS with its suppression."
inputs:
  rows: {shape: [-1, 7], description: "[K, 7]: the image, then corners, score and class in some order."}
  image_sizes: {optional: true, description: "[B, 2]: heights and widths, to undo the letterbox and clip."}
params:
  score_threshold: 0.25
  max_detections: 300
  input_size: 640
  letterbox: center
  box_column: 1
  score_column: 5
  class_column: 6
  normalized: false
  encoding: corners
  order: xy
  strict: true
nodes:
  - name: candidates
    primitive: select
    inputs: {data: [rows]}
    params: {score_threshold: $score_threshold, strict: $strict, first_channel: $score_column, class_count: 1}
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [rows], indices: candidates.indices}
    params:
      normalized: $normalized
      input_size: $input_size
      first_channel: $box_column
      encoding: $encoding
      order: $order
  - name: class_numbers
    primitive: gather_channels
    inputs: {data: [rows], indices: candidates.indices}
    params: {first_channel: $class_column}
  - name: image_numbers
    primitive: gather_channels
    inputs: {data: [rows], indices: candidates.indices}
    params: {first_channel: 0}
  - {name: classes, primitive: cast, inputs: {data: class_numbers}, params: {dtype: int64}}
  - {name: images, primitive: cast, inputs: {data: image_numbers}, params: {dtype: int64}}
  # No overlap is above 1, so this only sorts and cuts.
  - name: kept
    primitive: nms
    inputs: {boxes: decoded.boxes, scores: candidates.scores, classes: classes, batch_indices: images}
    params: {max_detections: $max_detections, iou_threshold: 1}
  - {name: kept_boxes, primitive: gather, inputs: {data: decoded.boxes, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: images, indices: kept}}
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
    rows: [[0, 100, 120, 200, 260, 0.9, 17]]
