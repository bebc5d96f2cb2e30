# As a user of release ca05543 wrote it. Never edit this.
format: 1
summary: The boxes that survive suppression, with a one-hot row for each.
inputs:
  boxes: {dtype: float32, shape: [-1, 4]}
  scores:
  classes: {optional: true, description: Each box's class.}
params: {overlap: 0.5, least: null, depth: 3}
constants:
  kinds: [2, 0, 1, 1]
nodes:
  - {name: marks, primitive: one_hot, inputs: {indices: chosen_kinds}, params: {depth: $depth, dtype: uint8}}
  - name: kept
    primitive: nms
    inputs: {boxes: boxes, scores: scores, classes: classes}
    params: {iou_threshold: $overlap, score_threshold: $least}
  - {name: chosen_boxes, primitive: gather, inputs: {data: boxes, indices: kept.indices}}
  - {name: chosen_kinds, primitive: gather, inputs: {data: kinds, indices: kept}}
  - {name: halves, primitive: cast, inputs: {data: chosen_boxes}, params: {dtype: float16}}
outputs: {boxes: halves, marks: marks}
example:
  inputs: {boxes: [[0, 0, 1, 1]], scores: [1]}
