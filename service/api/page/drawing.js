// Boxes, masks, keypoints and labels, on a canvas over the photograph.

const GOLDEN_TURN = 0.618;
const VISIBLE = 0.5;
const PERSON_POINTS = 17;
// Chains of COCO's keypoints: the face, the arms, the legs, and the sides.
const LIMBS = [[3, 1, 0, 2, 4], [9, 7, 5, 6, 8, 10], [15, 13, 11, 12, 14, 16], [5, 11], [6, 12]];

const colourOf = (found) => `hsl(${360 * ((found.class * GOLDEN_TURN + 0.3) % 1)} 100% 68%)`;
const withParts = (found) => [found, ...(found.predictions ?? []).flatMap(withParts)];
// A large photograph's masks take too long to trace at each move of the slider.
const maskPaths = new WeakMap();

function drawPredictions(canvas, predictions, image) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!image) return;
  const pen = canvas.getContext("2d");
  pen.scale(canvas.width / image.width, canvas.height / image.height);
  // One pixel of the screen, in the photograph's.
  const unit = image.width / canvas.clientWidth;
  // The best come first, and must end up on top.
  const parts = predictions.flatMap(withParts).reverse();
  Object.assign(pen, { lineWidth: 2 * unit, lineJoin: "round" });
  for (const layer of [drawMask, drawOutline, drawKeypoints, drawLabel]) {
    for (const found of parts) {
      pen.strokeStyle = pen.fillStyle = colourOf(found);
      if (found.box || layer === drawMask) layer(pen, found, unit, image);
    }
  }
}

// COCO writes each run in signed groups of five bits, and from the fourth on as its change from the last of its colour.
function runsOf(text) {
  const runs = [];
  let [value, weight] = [0, 1];
  for (const letter of text) {
    const bits = letter.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits < 32) {
      runs.push(value - (bits & 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0));
      [value, weight] = [0, 1];
    }
  }
  return runs;
}

function pathOf(mask) {
  const [height] = mask.size;
  const path = new Path2D();
  let place = 0;
  runsOf(mask.counts).forEach((length, number) => {
    const end = place + length;
    // Runs go down the columns, and every other one is of the object.
    while (number % 2 && place < end) {
      const [x, y] = [Math.floor(place / height), place % height];
      const rows = Math.min(end - place, height - y);
      path.rect(x, y, 1, rows);
      place += rows;
    }
    place = end;
  });
  return path;
}

function drawMask(pen, { mask }) {
  if (!mask) return;
  if (!maskPaths.has(mask)) maskPaths.set(mask, pathOf(mask));
  pen.globalAlpha = 0.45;
  pen.fill(maskPaths.get(mask));
  pen.globalAlpha = 1;
}

const cornersOf = ({ corners, box: [x1, y1, x2, y2] }) => corners ?? [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

function drawLine(pen, points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
}

function drawOutline(pen, found) {
  const corners = cornersOf(found);
  drawLine(pen, [...corners, ...corners.slice(0, 2)]);
}

function drawKeypoints(pen, { keypoints = [] }, unit) {
  const isVisible = (point) => (point[2] ?? 1) > VISIBLE;
  for (const limb of keypoints.length === PERSON_POINTS ? LIMBS : []) {
    for (let joint = 1; joint < limb.length; joint++) {
      const ends = [keypoints[limb[joint - 1]], keypoints[limb[joint]]];
      if (ends.every(isVisible)) drawLine(pen, ends);
    }
  }
  for (const [x, y] of keypoints.filter(isVisible)) {
    pen.beginPath();
    pen.arc(x, y, 3.5 * unit, 0, 2 * Math.PI);
    pen.fill();
  }
}

// In the screen's pixels, since browsers limit and round the size of a font.
function drawLabel(pen, found, unit, image) {
  const text = `${(found.text ?? found.label).slice(0, 60)} ${found.score.toFixed(2)}`;
  pen.save();
  pen.scale(unit, unit);
  Object.assign(pen, { font: "13px system-ui", textBaseline: "top" });
  const [width, height] = [pen.measureText(text).width + 8, 18];
  const highest = cornersOf(found).reduce((best, corner) => (corner[1] < best[1] ? corner : best));
  const [left, top] = highest.map((each) => each / unit);
  const x = Math.max(Math.min(left - 1, image.width / unit - width), 0);
  const y = Math.max(top < height ? top : top - height, 0);
  pen.fillRect(x, y, width, height);
  pen.fillStyle = "black";
  pen.fillText(text, x + 4, y + 3);
  pen.restore();
}
