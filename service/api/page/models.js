// The list of models, which is kept current, and the choice among them.

const LISTING_MS = 5000;
const OUTAGE_MS = 1000;
const LISTING_PATIENCE_MS = 20000;
// Tasks that show everything at first.
const WHOLE = ["classify", "semantic"];

const listing = { timer: 0, number: 0 };

function listAgainIn(ms) {
  clearTimeout(listing.timer);
  listing.timer = setTimeout(() => document.hidden || listModels(), ms);
}

async function listModels() {
  clearTimeout(listing.timer);
  const number = ++listing.number;
  const signal = AbortSignal.timeout(LISTING_PATIENCE_MS);
  const { models, problem = null } = await call("v1/models", { signal }).catch((error) => ({ problem: error }));
  if (number !== listing.number) return;
  const neededKey = state.needsKey;
  if (!problem?.isOutage) state.needsKey = problem?.code === "unauthorized";
  // Nobody has done wrong by not having given a key yet.
  state.serverProblem = state.needsKey && !credentials.key && !problem.isOutage ? null : problem;
  if (state.needsKey && state.problem) state.problem.message = "";
  if (!state.needsKey) listAgainIn(problem ? OUTAGE_MS : LISTING_MS);
  if (models) takeModels(models);
  showControls();
  if (state.needsKey && !neededKey) element("key").focus();
}

function takeModels(models) {
  const before = chosenModel();
  state.models = new Map(models.map((model) => [model.name, model]));
  const usable = models.filter((model) => model.state !== "failed");
  const best = usable.find((model) => model.predict?.task) ?? usable[0] ?? models[0];
  const now = state.models.get(state.wanted) ?? state.models.get(before?.name) ?? best;
  state.wanted ??= now?.name;
  showModels(now?.name ?? "");
  const isMended = before?.state === "failed" && now?.state === "ready";
  const isOfAnotherKind = before?.predict?.task !== now?.predict?.task && now?.predict?.task;
  if (now?.name !== before?.name || ((isMended || isOfAnotherKind) && !state.request)) useChosenModel();
  else if (state.problem?.isOwed) predict(true);
  else if (state.problem?.code === "unreachable") {
    state.problem = new Problem("The server is running, but the connection broke before it had answered.", "broken");
  }
}

function useChosenModel() {
  startOver();
  takeDefaults();
  predict();
  // It may take only a text, for which there is no field yet. The listing says how that went.
  if (!state.request && chosenModel()?.state === "unloaded" && !chosenModel().predict?.task) {
    call(`${modelPath(choice.value)}?load=true`).then(listModels, listModels);
  }
}

function takeDefaults() {
  const { task, params } = chosenModel()?.predict ?? {};
  const usual = params?.score_threshold;
  slider.value = typeof usual === "number" ? usual : WHOLE.includes(task) ? 0 : 0.25;
  if (!takes("text")) state.text = "";
}

// Until a model has been loaded, nobody knows what it takes or what its defaults are.
async function loadChosenModel(signal) {
  const model = await call(`${modelPath(choice.value)}?load=true`, { signal });
  state.models.set(model.name, model);
  showModels(model.name);
  takeDefaults();
}

function chooseModel() {
  state.wanted = choice.value;
  history.replaceState({ model: state.wanted }, "");
  useChosenModel();
}
