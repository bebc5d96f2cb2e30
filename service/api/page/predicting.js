// Running the chosen model on the photograph or the text.

// Asking for more than the slider shows lets it move with no further request.
const USUAL_LOWEST = 0.05;

function startOver(changes) {
  state.request?.abort();
  Object.assign(state, { request: null, reply: null, problem: null }, changes);
}

function bodyToSend() {
  if (!state.text) return takes("image") && state.photograph?.content;
  const form = new FormData();
  form.set("text", state.text);
  return form;
}

// The last reply stays in view until there is another. `isAutomatic` is for a try that nobody asked for.
async function predict(isAutomatic = false) {
  state.request?.abort();
  const request = (state.request = chosenModel() && bodyToSend() ? new AbortController() : null);
  state.problem = null;
  show();
  if (!request) return;
  const outcome = await ask(request.signal).catch((error) => ({ problem: inPlainWords(error) }));
  if (request.signal.aborted) return;
  Object.assign(state, outcome, { request: null }, outcome.reply && { serverProblem: null });
  show();
  if (outcome.problem) lookInto(outcome.problem, isAutomatic);
  else followSlider();
}

async function ask(signal) {
  if (!chosenModel().predict?.task) await loadChosenModel(signal);
  const body = bodyToSend();
  if (!body) return {};
  const send = async (lowest) => ({ lowest, reply: await call(predictPath(lowest), { method: "POST", body, signal }) });
  const least = slider.valueAsNumber;
  // Masks cost too much to make before anyone wants them.
  if (chosenModel().predict.task === "segment" && !state.reply) return send(least);
  try {
    return await send(least < USUAL_LOWEST ? 0 : USUAL_LOWEST);
  } catch (error) {
    // A chain takes only so many objects.
    if (error.code === "too_large" && least > 0) return send(least);
    throw error;
  }
}

function followSlider() {
  const lacksSome = state.reply && isScored() && slider.valueAsNumber < state.lowest;
  if (lacksSome && !state.request && !state.problem) predict();
}

function inPlainWords(error) {
  if (error.code === "starting") return new Problem("The server is still starting. This page keeps trying.", error.code);
  if (error.code !== "unreadable_request" || error.field !== "image") return error;
  return new Problem(`“${state.photograph?.name}” is not a photograph, or it is damaged. Try a JPEG or a PNG.`, error.code);
}

// The listing shows whether the server is at fault. Only one try is automatic, in case this request is what stops it.
function lookInto(problem, wasAutomatic) {
  problem.isOwed = problem.code === "starting" || problem.code === "unauthorized" || (problem.isOutage && !wasAutomatic);
  listAgainIn(problem.code === "starting" ? OUTAGE_MS : 0);
}
