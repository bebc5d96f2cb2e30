// From the state to the document.
// Names, labels and errors are strangers' text, so they reach the page only through textContent and fillText.

const milliseconds = (ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;

// Writing the same text again would drop a selection, and have a screen reader repeat it.
function say(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

// What a task or a chain gives besides predictions of its own.
function gained({ embedding, text, range, predictions = [] }) {
  if (embedding) return `${embedding.length} values: ${embedding.slice(0, 4).map((each) => each.toFixed(3)).join(" ")} …`;
  if (range) return `From ${range[0].toPrecision(3)} in black to ${range[1].toPrecision(3)} in white`;
  return text ?? predictions.slice(0, 3).map((each) => each.label).join(", ");
}

const captionOf = (found) => [found.label, gained(found)].filter(Boolean).join(": ");

function listItem(found) {
  const [item, label, score] = ["li", "bdi", "data"].map((tag) => document.createElement(tag));
  label.textContent = captionOf(found);
  score.textContent = score.value = found.score.toFixed(2);
  item.style.borderColor = colourOf(found);
  item.append(label, score);
  return item;
}

function show() {
  showControls();
  showResult();
}

function showControls() {
  const { models, needsKey, serverProblem, problem, photograph, text } = state;
  const message = serverProblem?.message ?? problem?.message ?? "";
  say("problem", serverProblem?.isOutage ? `${message} This page keeps trying.` : message);
  element("notice").hidden = !message;
  element("retry").hidden = needsKey || !(serverProblem || (problem?.code && problem.code !== "unreadable_request"));
  element("key-form").hidden = !needsKey;
  element("no-models").hidden = needsKey || models?.size !== 0;
  element("trial").hidden = !models?.size;
  element("text-form").hidden = !takes("text");
  for (const id of ["stage", "file-part"]) element(id).hidden = !takes("image");
  element("threshold-part").hidden = !isScored();
  say("model-note", modelNote());
  say("file-name", photograph?.name ?? "");
  say("threshold-value", slider.valueAsNumber.toFixed(2));
  say("upload-line", curl("-T yolo11n.onnx", modelPath("yolo11n")));
  const file = quoted(`@${photograph?.name ?? "photo.jpg"}`);
  const given = text ? `--form-string ${quoted(`text=${text}`)}` : `--data-binary ${file}`;
  say("curl", curl(given, predictPath(slider.value)));
}

function modelNote() {
  const model = chosenModel();
  if (!model) return "";
  const gone = state.models.has(state.wanted) ? "" : `“${state.wanted}” is no longer on this server. `;
  return gone + (model.error ?? (model.state === "ready" ? model.predict.problem : null) ?? "");
}

// Replacing the options would close the menu while someone reads it.
function showModels(name) {
  const options = [...state.models.values()].map((model) => {
    const kind = model.state === "failed" ? "failed to load" : model.predict?.task;
    const otherwise = model.state === "ready" ? "raw tensors only" : model.state;
    return new Option(`${model.name} (${kind ?? otherwise})`, model.name);
  });
  const isSame = options.length === choice.length && options.every((each, number) => each.isEqualNode(choice[number]));
  if (!isSame) choice.replaceChildren(...options);
  if (choice.value !== name) choice.value = name;
}

function showResult() {
  const { reply, request } = state;
  const predictions = shown();
  const count = predictions.length ? `${predictions.length} found` : "Nothing found";
  const summary = reply && !reply.predictions ? "Done" : count;
  say("result", reply && !reply.predictions ? gained(reply) : "");
  say("status", request ? "Running…" : reply ? `${summary} in ${milliseconds(reply.timing.total_ms)}` : "");
  say("device", reply ? `${milliseconds(reply.timing.kernel_ms)} of that on ${reply.device}` : "");
  element("found").replaceChildren(...predictions.map(listItem));
  element("found").hidden = !predictions.length;
  element("overlay").setAttribute("aria-label", `The photograph. ${reply ? summary : ""}`);
  showPicture();
}

function showPicture() {
  const { reply } = state;
  const preview = state.photograph?.preview;
  const size = reply?.image ?? preview;
  const fits = Boolean(preview) && preview.width === size.width && preview.height === size.height;
  element("invitation").hidden = Boolean(size);
  element("picture").hidden = !size;
  if (size) element("picture").style.setProperty("--shape", size.width / size.height);
  element("photograph").replaceChildren(...(fits && !reply?.picture ? [preview.canvas] : []));
  element("not-shown").hidden = !size || fits || Boolean(reply.picture);
  element("made").hidden = !reply?.picture;
  if (reply?.picture) element("made").src = `data:image/png;base64,${reply.picture}`;
  drawOverlay();
}

function drawOverlay() {
  drawPredictions(element("overlay"), shown(), state.reply?.image);
}
