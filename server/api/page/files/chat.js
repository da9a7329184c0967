// The chat box. Its messages live only in this tab.

import * as api from "./api.js";
import { byId, fromTemplate, setText, setTexts, showList } from "./dom.js";
import { counted, duration, joined } from "./format.js";

const transcript = byId("transcript");
const input = byId("message");
const choice = byId("chat-model");

let messages = [];
let running = null; // The AbortController of the reply that is arriving.
let scrollDue = false;
let chosen = null; // Until the user has picked or used a model, the likeliest is offered.

// What a model is for is known only while it is open.
const mayChat = ({ state, task = "MODEL_TASK_GENERATE" }) =>
  task === "MODEL_TASK_GENERATE" && state !== "MODEL_STATE_UNLOADED" && state !== "MODEL_STATE_FAILED";

export function offerModels(models) {
  const offered = models.filter(mayChat);
  const names = offered.map((model) => model.name);
  const likeliest = offered.find((model) => model.task || /instruct|chat/i.test(model.name))?.name ?? names[0];
  // A chat never changes its model unasked, even if that has gone.
  if (chosen !== null && !names.includes(chosen)) names.push(chosen);
  const selected = chosen ?? (document.activeElement === choice ? choice.value : likeliest);
  showList(choice, names.sort(), {
    key: String,
    create: (name) => new Option(name, name),
    update(option, name) {
      if (name === selected && !option.selected) option.selected = true;
    },
  });
  choice.hidden = names.length === 0;
}

// Call it before a change. It follows the text unless the reader has scrolled up, and measures once a frame.
function stayAtEnd() {
  if (scrollDue || transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight > 40) return;
  scrollDue = true;
  requestAnimationFrame(() => {
    transcript.scrollTop = transcript.scrollHeight;
    scrollDue = false;
  });
}

function setRunning(controller) {
  running = controller;
  setText(byId("send"), running ? "Stop" : "Send");
  // A screen reader then reads the reply once, when it is whole.
  transcript.setAttribute("aria-busy", running !== null);
}

function showDelta(turn, { content, reasoning_content: reasoning }) {
  if (reasoning) {
    turn.querySelector("details").hidden = false;
    turn.querySelector(".reasoning").append(reasoning);
    setTexts(turn, { facts: "Thinking" });
  }
  if (content) {
    turn.querySelector(".answer").append(content);
    setTexts(turn, { facts: "" });
  }
}

// Returns a line about the reply.
async function receive(turn, model, sent, signal) {
  if (!model) throw new api.Refusal("it has no model to chat with");
  let usage, timings, cut;
  for await (const chunk of api.streamChat(model, sent, signal)) {
    stayAtEnd();
    showDelta(turn, chunk.choices[0]?.delta ?? {});
    usage = chunk.usage ?? usage;
    timings = chunk.timings ?? timings;
    cut ||= chunk.choices[0]?.finish_reason === "length";
  }
  const time = timings ? ` in ${duration(timings.total_ms / 1000)}` : "";
  return joined(counted(usage.completion_tokens, "token") + time, cut && "cut at the model's limit");
}

async function ask(question) {
  const turn = fromTemplate("turn-template");
  setTexts(turn, { asked: question, facts: "Waiting for the first token" });
  transcript.append(turn);
  transcript.scrollTop = transcript.scrollHeight;
  const history = messages;
  const asked = { role: "user", content: question };
  chosen = choice.value || null;
  setRunning(new AbortController());
  let ending;
  try {
    ending = { facts: await receive(turn, chosen, [...history, asked], running.signal) };
  } catch (error) {
    ending = running.signal.aborted ? { facts: "Stopped" } : { facts: "", problem: api.explain(error) };
  }
  stayAtEnd();
  setTexts(turn, ending);
  setRunning(null);

  // Templates need the roles to alternate, so a question with no answer is left out.
  const answer = turn.querySelector(".answer").textContent;
  if (answer) history.push(asked, { role: "assistant", content: answer });
  if (!answer && ending.problem && !input.value) input.value = question;
}

function send() {
  const question = input.value.trim();
  if (running || !question) return;
  input.value = "";
  ask(question);
}

byId("chat-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});

byId("chat-form").addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && event.target === input && !event.shiftKey) {
    event.preventDefault();
    send();
  }
});

byId("new-chat").addEventListener("click", () => {
  running?.abort();
  messages = [];
  transcript.replaceChildren();
  input.focus();
});

choice.addEventListener("change", () => {
  chosen = choice.value;
});
