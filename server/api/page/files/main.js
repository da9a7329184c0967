// Polls the daemon while the tab is visible, and asks for a key if it wants one.

import * as api from "./api.js";
import { setHistory, showBudget } from "./budget.js";
import { offerModels } from "./chat.js";
import { byId, setText } from "./dom.js";
import { setCatalog, showModels, whenModelsChange } from "./models.js";
import { showRequests } from "./requests.js";

const POLL_MS = 1000;
const RETRY_MS = 2000;
// Listing every model scans the daemon's folders.
const CATALOG_MS = 30000;

let timer;
let polling = false;
let previous = null; // The last report. It is null after any gap, over which a rate would mislead.
let catalogDue = 0;

function showConnection(state, label, trouble = "") {
  document.body.dataset.connection = state;
  setText(byId("connection"), label);
  setText(byId("trouble"), trouble);
  byId("forget-key").hidden = !api.hasKey();
}

function askForKey(error) {
  setText(byId("key-problem"), api.hasKey() ? api.explain(error) : "");
  api.forgetKey();
  showConnection("locked", "Locked");
  document.querySelector("main").hidden = true;
  byId("key-form").hidden = false;
  byId("key").focus();
}

// Gives how fast a counter has risen. A counter that was reset reads as still.
function rateBetween(before, now) {
  const seconds = before ? now.time - before.time : 0;
  return (figure) => (seconds > 0 ? Math.max((figure(now) ?? 0) - (figure(before) ?? 0), 0) / seconds : 0);
}

async function refresh() {
  const memory = await api.get(previous ? "memory" : "history");
  const report = { models: [], serving: {}, ...memory, time: Date.now() / 1000 };
  if (!previous || Date.now() >= catalogDue) {
    catalogDue = Date.now() + CATALOG_MS;
    setCatalog((await api.get("models")).models ?? []);
  }
  const open = (await api.get("layers")).models ?? [];

  showConnection("live", "Live");
  byId("key-form").hidden = true;
  document.querySelector("main").hidden = false;
  if (!previous) setHistory(report);
  const rateOf = rateBetween(previous, report);
  showBudget(report, rateOf);
  offerModels(showModels(open, report, rateOf));
  showRequests(report);
  previous = report;
}

async function poll() {
  clearTimeout(timer);
  if (document.hidden) previous = null;
  if (polling || document.hidden) return;
  polling = true;
  try {
    await refresh();
    timer = setTimeout(poll, POLL_MS);
  } catch (error) {
    previous = null;
    if (error.status === 401) {
      askForKey(error);
    } else {
      showConnection("lost", "Reconnecting", api.explain(error));
      timer = setTimeout(poll, RETRY_MS);
    }
  } finally {
    polling = false;
  }
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  api.keepKey(byId("key").value.trim());
  byId("key").value = "";
  poll();
});

byId("forget-key").addEventListener("click", () => {
  api.forgetKey();
  location.reload();
});

whenModelsChange(() => {
  catalogDue = 0;
  poll();
});

document.addEventListener("visibilitychange", poll);
poll();
