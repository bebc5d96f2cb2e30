format: 1
summary: "All of torchvision's Faster R-CNN, from pixels to boxes, around its two networks."
inputs:
  image: {dtype: uint8, description: "[H, W, 3], or a batch."}
  image_sizes: {optional: true, description: "[B, 2]: the heights and widths that the boxes are scaled to."}
params:
  backbone: null  # required: a model from images to p2 to p5, objectness0 to objectness4 and deltas0 to deltas4
  box_head: null  # required: a model from features to logits and deltas
  score_threshold: 0.05
  iou_threshold: 0.5
  max_detections: 100
  input_size: 800  # multiples of 32
  image_format: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]
  top_k: 1000  # anchors of each level, before suppression
  proposal_iou_threshold: 0.7
  max_proposals: 1000
  anchors_per_cell: 3
  anchor_sizes:
    - [46, 22, 32, 32, 22, 46]
    - [90, 46, 64, 64, 46, 90]
    - [182, 90, 128, 128, 90, 182]
    - [362, 182, 256, 256, 182, 362]
    - [724, 362, 512, 512, 362, 724]
  pool_size: 7
  weights: [10, 10, 5, 5]
  max_candidates: 100000  # for the whole batch
nodes:
  - name: prepared
    primitive: prepare_image
    inputs: {image: image}
    params: {input_size: $input_size, image_format: $image_format, mean: $mean, std: $std, letterbox: stretch}
  - {name: pyramid, model: $backbone, inputs: {images: prepared}}
  - name: anchors
    primitive: select
    inputs:
      data: [pyramid.objectness0, pyramid.objectness1, pyramid.objectness2, pyramid.objectness3, pyramid.objectness4]
    params: {anchors_per_cell: $anchors_per_cell, top_k: $top_k, per_level: true}
  - name: rough
    primitive: decode_boxes
    inputs:
      data: [pyramid.deltas0, pyramid.deltas1, pyramid.deltas2, pyramid.deltas3, pyramid.deltas4]
      indices: anchors.indices
    params:
      anchors_per_cell: $anchors_per_cell
      anchor_sizes: $anchor_sizes
      input_size: $input_size
      encoding: deltas
  - name: inside
    primitive: restore_boxes
    inputs: {boxes: rough.boxes}
    params: {input_size: $input_size, clip: always}
  - name: chosen
    primitive: nms
    inputs: {boxes: inside, scores: anchors.scores, classes: anchors.levels, batch_indices: anchors.batch_indices}
    params: {iou_threshold: $proposal_iou_threshold, max_detections: $max_proposals, min_size: 0.001}
  - {name: proposals, primitive: gather, inputs: {data: inside, indices: chosen}}
  - {name: proposal_images, primitive: gather, inputs: {data: anchors.batch_indices, indices: chosen}}
  - name: features
    primitive: pyramid_roi_align
    inputs:
      boxes: proposals
      batch_indices: proposal_images
      p2: pyramid.p2
      p3: pyramid.p3
      p4: pyramid.p4
      p5: pyramid.p5
    params: {pool_size: $pool_size, convention: torchvision}
  - {name: refined, model: $box_head, inputs: {features: features}}
  - {name: all_logits, primitive: pad_rows, inputs: {data: refined.logits}}
  - {name: all_deltas, primitive: pad_rows, inputs: {data: refined.deltas}}
  - {name: all_proposals, primitive: pad_rows, inputs: {data: proposals}}
  - name: candidates
    primitive: select
    inputs: {data: [all_logits]}
    params:
      score_threshold: $score_threshold
      max_candidates: $max_candidates
      activation: softmax
      background: first
      multi_label: true
  - name: decoded
    primitive: decode_boxes
    inputs: {data: [all_deltas], indices: candidates.indices, classes: candidates.classes, anchors: all_proposals}
    params: {weights: $weights, encoding: deltas}
  - {name: images, primitive: gather, inputs: {data: proposal_images, indices: candidates.indices}}
  - name: clipped
    primitive: restore_boxes
    inputs: {boxes: decoded.boxes}
    params: {input_size: $input_size, clip: always}
  - name: kept
    primitive: nms
    inputs: {boxes: clipped, scores: candidates.scores, classes: candidates.classes, batch_indices: images}
    params: {iou_threshold: $iou_threshold, max_detections: $max_detections, min_size: 0.01}
  - {name: kept_boxes, primitive: gather, inputs: {data: clipped, indices: kept}}
  - {name: kept_scores, primitive: gather, inputs: {data: candidates.scores, indices: kept}}
  - {name: kept_classes, primitive: gather, inputs: {data: candidates.classes, indices: kept}}
  - {name: kept_images, primitive: gather, inputs: {data: images, indices: kept}}
  - name: restored
    primitive: restore_boxes
    inputs: {boxes: kept_boxes, batch_indices: kept_images, image_sizes: image_sizes}
    params: {input_size: $input_size, letterbox: stretch}
outputs:
  boxes: restored
  scores: kept_scores
  classes: kept_classes
  batch_indices: kept_images
