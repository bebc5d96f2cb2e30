// What the page knows, and what follows from that.

// Tasks that have no use for a lowest score.
const UNSCORED = ["embed", "depth", "matte", "image", "read_text"];

const element = (id) => document.getElementById(id);
const [choice, slider] = ["model", "threshold"].map(element);
const state = {
  // By name. Null until the server has listed them.
  models: null,
  // The person's choice, which outlasts a list that lacks it.
  wanted: history.state?.model,
  needsKey: false,
  photograph: null,
  text: "",
  // The one under way.
  request: null,
  reply: null,
  // The threshold that the reply was asked for with.
  lowest: 0,
  // Why the last listing failed, and why the last thing that the person asked for did.
  serverProblem: null,
  problem: null,
};

const chosenModel = () => state.models?.get(choice.value);
const takes = (kind) => (chosenModel()?.predict?.takes ?? ["image"]).includes(kind);
const isScored = () => !UNSCORED.includes(chosenModel()?.predict?.task);
const predictPath = (lowest) => `${modelPath(choice.value)}/predict${isScored() ? `?score_threshold=${lowest}` : ""}`;
const shown = () => state.reply?.predictions?.filter((found) => found.score > slider.valueAsNumber) ?? [];
