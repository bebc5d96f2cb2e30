// Names, labels and errors are strangers' text, so they reach the page only through textContent and fillText.

const GOLDEN_TURN = 0.618;
const VISIBLE = 0.5;
const PERSON_POINTS = 17;
// Tasks that have no use for a lowest score, and those that show everything at first.
const UNSCORED = ["embed", "depth", "matte", "image", "read_text"];
const WHOLE = ["classify", "semantic"];
// Chains of COCO's keypoints: the face, the arms, the legs, and the sides.
const LIMBS = [[3, 1, 0, 2, 4], [9, 7, 5, 6, 8, 10], [15, 13, 11, 12, 14, 16], [5, 11], [6, 12]];

const element = (id) => document.getElementById(id);
const [choice, slider, overlay] = ["model", "threshold", "overlay"].map(element);
const state = { key: "", models: new Map(), file: null, text: "", reply: null, request: null };

function report(problem) {
  element("problem").textContent = problem;
  element("problem").hidden = !problem;
}

// Gives the reply, or null once it has said what went wrong.
async function call(path, options = {}) {
  try {
    const headers = state.key ? { Authorization: `Bearer ${state.key}` } : {};
    const response = await fetch(path, { ...options, headers });
    const reply = await response.json();
    if (reply.code === "starting") {
      element("status").textContent = "The server is still starting…";
      await new Promise((resume) => setTimeout(resume, 1000));
      return call(path, options);
    }
    const needsKey = response.status === 401;
    element("key-form").hidden = !needsKey;
    if (needsKey) element("key").focus();
    report(response.ok || (needsKey && !state.key) ? "" : reply.error);
    return response.ok ? reply : null;
  } catch (error) {
    if (error.name !== "AbortError") report(`The server did not answer: ${error.message}`);
    return null;
  }
}

async function loadModels() {
  const reply = await call("v1/models");
  if (!reply) return;
  state.models = new Map(reply.models.map((model) => [model.name, model.predict]));
  choice.replaceChildren(
    ...reply.models.map(
      ({ name, state, predict }) =>
        new Option(`${name} (${predict.task ?? (state === "ready" ? "raw tensors only" : state)})`, name),
    ),
  );
  choice.selectedIndex = Math.max(reply.models.findIndex((model) => model.predict.task), 0);
  element("upload-line").textContent = curl("-T yolo11n.onnx", "v1/models/yolo11n");
  element("no-models").hidden = reply.models.length > 0;
  element("trial").hidden = reply.models.length === 0;
  if (reply.models.length) chooseModel();
}

function chooseModel() {
  const { task, params, problem, takes = ["image"] } = state.models.get(choice.value);
  element("text-form").hidden = !takes.includes("text");
  for (const id of ["stage", "file", "file-label"]) element(id).hidden = !takes.includes("image");
  for (const id of ["threshold", "threshold-label"]) element(id).hidden = UNSCORED.includes(task);
  if (element("text-form").hidden) state.text = "";
  const usual = params?.score_threshold;
  slider.value = typeof usual === "number" ? usual : WHOLE.includes(task) ? 0 : 0.25;
  state.reply = null;
  report(problem ?? "");
  predict();
}

function choosePhotograph(file) {
  if (!file || element("trial").hidden) return;
  const photograph = element("photograph");
  URL.revokeObjectURL(photograph.src);
  photograph.src = URL.createObjectURL(file);
  element("invitation").hidden = true;
  element("picture").hidden = false;
  Object.assign(state, { file, text: "", reply: null });
  predict();
}

const query = () => (slider.hidden ? "" : `?score_threshold=${slider.value}`);
const predictPath = () => `v1/models/${encodeURIComponent(choice.value)}/predict${query()}`;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl(body, path) {
  const key = state.key ? ' -H "Authorization: Bearer $CLSERVE_API_KEY"' : "";
  return `curl${key} ${body} ${quoted(new URL(path, location.href).href)}`;
}

async function predict() {
  state.request?.abort();
  show();
  const form = new FormData();
  form.set("text", state.text);
  const body = state.text ? form : element("stage").hidden ? null : state.file;
  if (!body) return;
  const { signal } = (state.request = new AbortController());
  element("status").textContent = "Running…";
  const reply = await call(predictPath(), { method: "POST", body, signal });
  if (signal.aborted) return;
  state.reply = reply;
  show();
}

const colourOf = (found) => `hsl(${360 * ((found.class * GOLDEN_TURN + 0.3) % 1)} 100% 68%)`;
const shown = () => state.reply?.predictions?.filter((found) => found.score > slider.valueAsNumber) ?? [];
const milliseconds = (ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;

// What a task or a chain gives besides predictions of its own.
function gained({ embedding, text, range, predictions = [] }) {
  if (embedding) return `${embedding.length} values: ${embedding.slice(0, 4).map((each) => each.toFixed(3)).join(" ")} …`;
  if (range) return `From ${range[0].toPrecision(3)} in black to ${range[1].toPrecision(3)} in white`;
  return text ?? predictions.slice(0, 3).map((each) => each.label).join(", ");
}

const captionOf = (found) => [found.label, gained(found)].filter(Boolean).join(": ");

function show() {
  const { reply, file } = state;
  const predictions = shown();
  const count = predictions.length ? `${predictions.length} found` : "Nothing found";
  const summary = reply && !reply.predictions ? "Done" : count;
  const given = state.text ? `--form-string ${quoted(`text=${state.text}`)}` : null;
  element("result").textContent = reply && !reply.predictions ? gained(reply) : "";
  element("made").hidden = !reply?.picture;
  element("photograph").style.opacity = reply?.picture ? 0 : 1;
  if (reply?.picture) element("made").src = `data:image/png;base64,${reply.picture}`;
  element("threshold-value").textContent = slider.valueAsNumber.toFixed(2);
  element("curl").textContent = curl(given ?? `--data-binary ${quoted(`@${file?.name ?? "photo.jpg"}`)}`, predictPath());
  element("status").textContent = reply ? `${summary} in ${milliseconds(reply.timing.total_ms)}` : "";
  element("device").textContent = reply ? `${milliseconds(reply.timing.kernel_ms)} of that on ${reply.device}` : "";
  element("found").replaceChildren(...predictions.map(listItem));
  element("found").hidden = !predictions.length;
  overlay.setAttribute("aria-label", `The photograph. ${reply ? summary : ""}`);
  fitPicture();
  draw();
}

// Browsers cannot show some formats, and pass over the turn that others ask for.
function fitPicture() {
  const photograph = element("photograph");
  const own = { width: photograph.naturalWidth, height: photograph.naturalHeight };
  const { width, height } = state.reply?.image ?? own;
  if (width) element("picture").style.setProperty("--shape", width / height);
  photograph.hidden = photograph.complete && (own.width !== width || own.height !== height);
  if (photograph.hidden) report("This browser cannot show the photograph as the server read it. Save it as a JPEG.");
}

function listItem(found) {
  const [item, label, score] = ["li", "bdi", "data"].map((tag) => document.createElement(tag));
  label.textContent = captionOf(found);
  score.textContent = score.value = found.score.toFixed(2);
  item.style.borderColor = colourOf(found);
  item.append(label, score);
  return item;
}

const withParts = (found) => [found, ...(found.predictions ?? []).flatMap(withParts)];

function draw() {
  overlay.width = overlay.clientWidth * devicePixelRatio;
  overlay.height = overlay.clientHeight * devicePixelRatio;
  if (!state.reply?.image) return;
  const pen = overlay.getContext("2d");
  const { width, height } = state.reply.image;
  pen.scale(overlay.width / width, overlay.height / height);
  // One pixel of the screen, in the photograph's.
  const unit = width / overlay.clientWidth;
  // The best come first, and must end up on top.
  const predictions = shown().flatMap(withParts).reverse();
  Object.assign(pen, { lineWidth: 2 * unit, lineJoin: "round", font: `${13 * unit}px system-ui`, textBaseline: "top" });
  for (const layer of [drawMask, drawOutline, drawKeypoints, drawLabel]) {
    for (const found of predictions) {
      pen.strokeStyle = pen.fillStyle = colourOf(found);
      if (found.box || layer === drawMask) layer(pen, found, unit);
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

function drawMask(pen, { mask }) {
  if (!mask) return;
  const [height] = mask.size;
  let place = 0;
  pen.beginPath();
  runsOf(mask.counts).forEach((length, number) => {
    const end = place + length;
    // Runs go down the columns, and every other one is of the object.
    while (number % 2 && place < end) {
      const [x, y] = [Math.floor(place / height), place % height];
      const rows = Math.min(end - place, height - y);
      pen.rect(x, y, 1, rows);
      place += rows;
    }
    place = end;
  });
  pen.globalAlpha = 0.45;
  pen.fill();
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

function drawLabel(pen, found, unit) {
  const text = `${(found.text ?? found.label).slice(0, 60)} ${found.score.toFixed(2)}`;
  const [width, height] = [pen.measureText(text).width + 8 * unit, 18 * unit];
  const [left, top] = cornersOf(found).reduce((highest, corner) => (corner[1] < highest[1] ? corner : highest));
  const x = Math.max(Math.min(left - unit, state.reply.image.width - width), 0);
  const y = Math.max(top < height ? top : top - height, 0);
  pen.fillRect(x, y, width, height);
  pen.fillStyle = "black";
  pen.fillText(text, x + 4 * unit, y + 3 * unit);
}

element("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  // A header can hold nothing else, and no key has anything else.
  state.key = element("key").value.trim().replace(/[^!-~]/g, "?");
  await loadModels();
  if (element("key-form").hidden) choice.focus();
});
element("text-form").addEventListener("submit", (event) => {
  event.preventDefault();
  Object.assign(state, { text: element("text").value, reply: null });
  predict();
});
choice.addEventListener("change", chooseModel);
element("file").addEventListener("change", (event) => choosePhotograph(event.target.files[0]));
for (const event of ["load", "error"]) element("photograph").addEventListener(event, fitPicture);
slider.addEventListener("input", show);
slider.addEventListener("change", predict);

function receive(transfer) {
  if (!transfer.files.length) return false;
  element("file").files = transfer.files;
  choosePhotograph(transfer.files[0]);
  return true;
}

addEventListener("paste", (event) => receive(event.clipboardData));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (!receive(event.dataTransfer)) report("That was not a file. Save the picture, or copy it and paste it here.");
});
new ResizeObserver(draw).observe(element("picture"));
loadModels();
