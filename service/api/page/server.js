// Requests to the server, and what to tell a person when one fails.

// Besides the server's own codes, "unreachable" is for no answer, and "proxy" for a refusal that is not the server's.
class Problem extends Error {
  constructor(message, code, field) {
    super(message);
    Object.assign(this, { code, field });
  }

  get isOutage() {
    return ["unreachable", "starting", "stopping", "device_lost"].includes(this.code);
  }
}

const credentials = { key: "" };

function proxyProblem(status) {
  if (status === 502 || status === 503) {
    return new Problem(`A proxy answered (${status}), but clserve is not running behind it.`, "unreachable");
  }
  if (status === 504) return new Problem("A proxy gave up waiting for clserve (504).", "proxy");
  if (status === 413) return new Problem("A proxy in front of clserve refuses a file this large (413).", "proxy");
  return new Problem(`Something other than clserve answered (${status}). It may be a proxy or a sign-in page.`, "proxy");
}

async function call(path, options = {}) {
  const headers = credentials.key ? { Authorization: `Bearer ${credentials.key}` } : {};
  let response, text, reply;
  try {
    response = await fetch(path, { ...options, headers, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Problem("The server cannot be reached. It may have stopped, or the network may be down.", "unreachable");
  }
  try {
    reply = JSON.parse(text);
  } catch {
    throw proxyProblem(response.status);
  }
  if (response.ok) return reply;
  throw typeof reply?.code === "string" && reply.error
    ? new Problem(reply.error, reply.code, reply.field)
    : proxyProblem(response.status);
}

const modelPath = (name) => `v1/models/${encodeURIComponent(name)}`;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl(body, path) {
  const key = credentials.key ? ' -H "Authorization: Bearer $CLSERVE_API_KEY"' : "";
  return `curl${key} ${body} ${quoted(new URL(path, location.href).href)}`;
}
