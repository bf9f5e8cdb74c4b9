"use strict";
const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

async function post(url, body) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is `traceqa serve` still running?");
  });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.error || `The server refused that (HTTP ${response.status}).`);
  return reply;
}

function complain(message, form) {
  const place = (form && $(".problem", form)) || $("#toast");
  place.textContent = message;
  place.hidden = !message;
}

const FOCUSABLE = "a, button, summary";

// The server escapes all that it renders, and the parser runs no script.
const rendered = new Map($$("[data-live]").map((region) => [region.id, region.innerHTML]));
function swap(page) {
  for (const fresh of $$("[data-live]", page)) {
    const region = document.getElementById(fresh.id);
    if (!region || fresh.dataset.from || rendered.get(fresh.id) === fresh.innerHTML) continue;
    rendered.set(fresh.id, fresh.innerHTML);
    const opened = new Map($$("details", region).map((details, place) => [details.id || place, details.open]));
    const focused = $$(FOCUSABLE, region).indexOf(document.activeElement);
    const drafts = $$("textarea[id]", region);
    const typing = drafts.find((draft) => draft === document.activeElement);
    const { scrollLeft, scrollTop } = $(".scrolls", region) ?? {};
    region.replaceChildren(...fresh.childNodes);
    // A fold's place changes when another appears above it, so its id counts first.
    $$("details", region).forEach((details, place) => (details.open = opened.get(details.id || place) ?? details.open));
    $$(FOCUSABLE, region)[focused]?.focus({ preventScroll: true });
    // A reason that is being written must outlast the arrival of another verdict.
    drafts.forEach((draft) => document.getElementById(draft.id)?.replaceWith(draft));
    typing?.focus({ preventScroll: true });
    $(".scrolls", region)?.scrollTo(scrollLeft, scrollTop);
  }
}

// One request at a time, and a rest as long as it took, so that a busy run cannot be slowed by its own page.
function refresher(address) {
  let isBusy = false, isStale = false;
  return async function refresh() {
    isStale = true;
    if (isBusy) return;
    isBusy = true;
    while (isStale) {
      isStale = false;
      const started = performance.now();
      const response = await fetch(address).catch(() => null);
      if (response?.ok) swap(new DOMParser().parseFromString(await response.text(), "text/html"));
      await new Promise((resolve) => setTimeout(resolve, performance.now() - started));
    }
    isBusy = false;
  };
}
const refreshers = [...$$("[data-from]").map((region) => region.dataset.from), location.href].map(refresher);

// A browser allows only six connections to a server, so a hidden tab gives its stream up.
let events;
function listen() {
  events?.close();
  if (document.hidden || !$("[data-live]")) return;
  events = new EventSource(`/events?analysis=${document.body.dataset.analysis}`);
  events.onmessage = () => refreshers.forEach((refresh) => refresh());
  events.onopen = () => ($("#offline").hidden = true);
  events.onerror = () => ($("#offline").hidden = false);
}
document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => events?.close());
addEventListener("pageshow", listen);

function confirmThen(text, verb, action) {
  const dialog = $("#confirm");
  $("p", dialog).textContent = text;
  Object.assign($(".primary", dialog), { textContent: verb, disabled: !action });
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "yes" && action().catch((error) => complain(error.message));
  dialog.showModal();
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { post: url, run, sure, opens, suggests, closes, ...body } = button.dataset;
  try {
    complain("");
    if (opens) $(opens).showModal();
    if (closes) button.closest("dialog").close();
    if (suggests) Object.assign($(suggests), { value: button.textContent }).focus();
    if (url) await (sure ? confirmThen(sure, "Remove", () => post(url, body)) : post(url, body));
    if (run) {
      const { count, text } = await post(`${run}/estimate`, body);
      confirmThen(text, "Run", count && (() => post(`${run}/start`, body)));
    }
  } catch (error) {
    complain(error.message);
  }
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  const given = new FormData(form);
  try {
    await post(form.dataset.post, { ...Object.fromEntries(given), data: given.getAll("data") });
    complain("", form);
    form.reset();
    form.closest("dialog")?.close();
  } catch (error) {
    complain(error.message, form);
  }
});
$("#filters")?.addEventListener("change", (event) => event.target.matches("select") && event.target.form.submit());
// These forms say what the page shows. A page that the browser kept for Back still has the choice that led away.
addEventListener("pageshow", (event) => event.persisted && $$("form[autocomplete=off]").forEach((form) => form.reset()));

function move(selector, by, beyond) {
  const items = $$(selector);
  const place = items.findIndex((item) => item.contains(document.activeElement));
  const next = items[place < 0 ? 0 : place + by];
  if (next) next.focus();
  else $(beyond)?.click();
}

function toEvidence(by) {
  const addresses = [...new Set($$("aside a.quote[href]").map((link) => link.href))];
  let next = addresses.at(Math.min(by, 0));
  if (addresses.includes(location.href)) {
    // The chosen verdict moves to the top, so the page's own order would never reach a third one.
    const verdictOf = (address) => new URL(address).searchParams.get("finding");
    addresses.sort((first, second) => verdictOf(first).localeCompare(verdictOf(second)));
    next = addresses.at((addresses.indexOf(location.href) + by) % addresses.length);
  }
  if (next) location.assign(next);
}

document.addEventListener("keydown", (event) => {
  if (event.target.closest("input, textarea, select, dialog") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = {
    j: () => move("[data-stop]", 1, "[rel=next]"),
    k: () => move("[data-stop]", -1, "[rel=prev]"),
    n: () => toEvidence(1),
    p: () => toEvidence(-1),
    o: () => $$(".step:focus details").forEach((details) => (details.open = !details.open)),
    "/": () => $("[type=search]")?.focus(),
  }[event.key];
  if (action) event.preventDefault(), action();
});

const start = $("[data-start]");
start?.focus({ preventScroll: true });
((start && $("mark", start)) || start || $(".files mark"))?.scrollIntoView({ block: "center" });
