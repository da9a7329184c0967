// Calls to the daemon. Paths are relative, so the page also works under a proxy's prefix.
// The replies of /page are ballast.v1's messages in Protobuf's JSON, which leaves out zeros and empty lists.

const KEY = "ballast-key";
const PATIENCE_MS = 15000;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

// The daemon's own answer, as opposed to a failure to reach it.
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const explain = (error) =>
  error instanceof Refusal ? `The daemon says: ${error.message}` : "The daemon is not answering.";

async function call(path, { body, signal }) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
  if (response.ok) return response;
  const reply = await response.json();
  throw new Refusal(reply.error.message, response.status);
}

export async function get(route) {
  const response = await call(`page/${route}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  return response.json();
}

// It has no time limit, since a model may be converted first, or have requests to finish.
export async function act(route, model) {
  const response = await call(`page/${route}`, { body: { model } });
  await response.text();
}

// Yields the chunks of a streamed chat completion.
export async function* streamChat(model, messages, signal) {
  const body = { model, messages, stream: true, stream_options: { include_usage: true } };
  const response = await call("v1/chat/completions", { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let ended = false;
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const events = (unfinished + piece.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events.filter((each) => each.startsWith("data: "))) {
      const data = event.slice("data: ".length);
      ended = data === "[DONE]";
      if (ended) continue;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(chunk.error.message);
      yield chunk;
    }
  }
  if (!ended) throw new Error("the stream was cut short");
}
