// What a person does.

let lastFile = null;

async function choosePhotograph(file) {
  lastFile = file;
  const changes = await readPhotograph(file).then(
    (photograph) => ({ photograph }),
    (problem) => ({ photograph: null, problem }),
  );
  if (file !== lastFile) return;
  startOver({ text: "", ...changes });
  if (changes.problem) show();
  else predict();
}

element("key-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  // A header can hold nothing else, and no key has anything else.
  credentials.key = element("key").value.trim().replace(/[^!-~]/g, "?");
  await listModels();
  if (!state.needsKey) choice.focus();
});
element("text-form").addEventListener("submit", (event) => {
  event.preventDefault();
  startOver({ text: element("text").value });
  predict();
});
element("retry").addEventListener("click", () => {
  predict();
  listModels();
});
choice.addEventListener("change", chooseModel);
element("choose").addEventListener("click", () => element("file").click());
element("file").addEventListener("change", ({ target }) => {
  if (target.files.length) choosePhotograph(target.files[0]);
  // A field that keeps its file says nothing when the same one is chosen again, even after Back.
  target.value = "";
});
slider.addEventListener("input", () => {
  // It was about the threshold that the slider has just left.
  if (state.reply && slider.valueAsNumber >= state.lowest) state.problem = null;
  show();
  followSlider();
});

addEventListener("paste", ({ clipboardData: { files } }) => files.length && choosePhotograph(files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const [file] = event.dataTransfer.files;
  if (file) choosePhotograph(file);
  else state.problem = new Problem("That was not a file. Save the picture, or copy it and paste it here.");
  showControls();
});
for (const event of ["visibilitychange", "focus"]) addEventListener(event, () => state.needsKey || listAgainIn(0));
new ResizeObserver(drawOverlay).observe(element("picture"));
listModels();
