// The running and the latest requests, each with a bar of where its time went.

import { byId, fromTemplate, setText, setTexts, showLegend, showList } from "./dom.js";
import { counted, duration, joined, number } from "./format.js";

const PARTS = ["queued", "paging", "prefill", "decode"];

function stateOf({ phase, status = "", promptTokens, promptTokensDone, step, steps }) {
  switch (phase) {
    case "REQUEST_PHASE_QUEUED":
      return "Waiting";
    case "REQUEST_PHASE_PREFILL":
      return promptTokens ? `Reading ${number(promptTokensDone)} of ${number(promptTokens)}` : "Running";
    case "REQUEST_PHASE_DECODE":
      return "Generating";
    case "REQUEST_PHASE_TUNING":
      return `Tuning, step ${number(step)} of ${number(steps)}`;
    default:
      return status === "OK" ? "Done" : status.charAt(0) + status.slice(1).toLowerCase().replaceAll("_", " ");
  }
}

function updateRow(row, request) {
  const { timings = {}, status, promptTokens, cachedTokens, generatedTokens } = request;
  row.classList.toggle("running", !status);
  row.classList.toggle("failed", ![undefined, "OK", "CANCELLED"].includes(status));
  const cached = cachedTokens ? ` (${number(cachedTokens)} cached)` : "";
  setTexts(row, {
    name: request.model ?? "",
    state: joined(stateOf(request), duration(timings.totalSeconds)),
    facts: joined(
      `#${request.id}`,
      request.route,
      promptTokens && `${counted(promptTokens, "token")} in${cached}`,
      generatedTokens && `${number(generatedTokens)} out`,
    ),
    advice: request.advice,
  });

  const parts = PARTS.map((ink) => ({ ink, seconds: timings[`${ink}Seconds`] })).filter((part) => part.seconds > 0);
  showList(row.querySelector(".bar"), parts, {
    key: (part) => part.ink,
    create: () => document.createElement("span"),
    update(span, { ink, seconds }) {
      span.dataset.ink = ink;
      span.style.flexGrow = (100 * seconds) / timings.totalSeconds;
    },
  });
  const entries = parts.map(({ ink, seconds }) => ({ ink, text: `${ink} ${duration(seconds)}` }));
  showLegend(row.querySelector(".legend"), entries);
}

export function showRequests({ requests = [], finishedRequests = [], serving }) {
  // A model's advice is given once, beside its first request in the list that has any.
  const advised = new Set();
  const rows = [...requests, ...finishedRequests].map((request) => {
    const advice = advised.has(request.model) ? "" : (request.timings?.pagingAdvice?.text ?? "");
    if (advice) advised.add(request.model);
    return { ...request, advice: advice.charAt(0).toUpperCase() + advice.slice(1) };
  });
  showList(byId("requests"), rows, {
    key: (request) => request.id,
    create: () => fromTemplate("request-template"),
    update: updateRow,
  });
  byId("no-requests").hidden = rows.length > 0;
  setText(byId("request-count"), `${number(serving.running)} running, ${number(serving.queued)} waiting`);
}
