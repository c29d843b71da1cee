// Signs in, finds the page for the address, and keeps it fresh.

import { get, hasToken, keepToken, request, session } from "./api.js";
import { h, present, tell } from "./dom.js";
import { button, card, heading, link, relative, row, soft, text } from "./parts.js";
import * as audit from "./pages/audit.js";
import * as compliance from "./pages/compliance.js";
import * as events from "./pages/events.js";
import * as findings from "./pages/findings.js";
import * as fleet from "./pages/fleet.js";
import * as incidents from "./pages/incidents.js";
import * as overview from "./pages/overview.js";
import * as rules from "./pages/rules.js";
import * as runs from "./pages/runs.js";
import { signIn } from "./pages/sign-in.js";

// Each has `title`, `list` and perhaps `one`. Those have `load` and `draw`, and `still` if they are not to be reloaded.
const SECTIONS = { "": overview, incidents, events, fleet, findings, compliance, rules, runs, audit };
const REFRESH_MS = 3000;
const [frame, main] = ["frame", "page"].map((id) => document.getElementById(id));
let leaving = new AbortController();

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("sentinel-theme", theme);
}

function drawFrame(current) {
  const usual = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const flip = () => setTheme((document.documentElement.dataset.theme || usual()) === "dark" ? "light" : "dark");
  const signOut = () => request("DELETE", "session").finally(() => leave());
  const tab = ([name, { title }]) => h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title);
  frame.replaceChildren(
    button("Skip to the page", () => main.focus(), { kind: "skip" }),
    h("span.brand", null, h("img", { src: "/console/icon.svg", alt: "", width: 24, height: 24 }), "Sentinel"),
    h("nav", { "aria-label": "Sections" }, Object.entries(SECTIONS).map(tab)),
    row(soft(text(session.caller.name)), button("Theme", flip, { kind: "quiet" }), button("Sign out", signOut, { kind: "quiet" })),
  );
}

/** Keeps the keyboard's place, and what is unfolded. */
function replacePage(nodes) {
  const name = (each) => `${each.tagName} ${each.ariaLabel ?? each.getAttribute("href") ?? each.name ?? each.textContent}`;
  const focused = main.contains(document.activeElement) && document.activeElement !== main && name(document.activeElement);
  const open = new Set([...main.querySelectorAll("details[open]")].map((each) => each.textContent));
  main.replaceChildren(...present([nodes]));
  for (const each of main.querySelectorAll("details")) each.open = open.has(each.textContent);
  if (focused) ([...main.querySelectorAll("a, button, summary, input, select")].find((each) => name(each) === focused) ?? main).focus();
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [route, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, id] = route.split("/");
  const section = Object.hasOwn(SECTIONS, name) ? SECTIONS[name] : overview;
  const page = (id && section.one) || section.list;
  const place = { id, query: Object.fromEntries(new URLSearchParams(search)), signal };
  let drawn;

  async function refresh() {
    try {
      const data = await page.load(place);
      const isBusy = document.querySelector("dialog") || document.activeElement.closest("form");
      if (signal.aborted || (drawn && isBusy) || JSON.stringify(data) === drawn) return;
      replacePage(page.draw(data, place));
      drawn = JSON.stringify(data);
    } catch (error) {
      if (signal.aborted) return;
      if (drawn) return tell(`${error.message} What is shown may be out of date.`);
      replacePage([heading(section.title), card("This cannot be shown", { tone: "bad" }, h("p", null, error.message), link(name, "Go back"))]);
    }
  }

  document.title = `${section.title} · Sentinel`;
  main.className = "";
  main.ariaBusy = "true";
  drawFrame(name);
  await refresh();
  if (signal.aborted) return;
  main.ariaBusy = null;
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  addEventListener("changed", refresh, { signal });
  while (!page.still && !signal.aborted) {
    await new Promise((done) => setTimeout(done, REFRESH_MS));
    if (!document.hidden && !signal.aborted) await refresh();
  }
}

async function leave(problem) {
  leaving.abort();
  keepToken(null);
  session.caller = null;
  document.querySelector("dialog")?.close();
  document.title = "Sign in · Sentinel";
  const nodes = await signIn(problem, enter);
  frame.replaceChildren();
  main.className = "entry";
  main.ariaBusy = null;
  replacePage(nodes);
}

async function enter() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("link") || given.has("failed")) history.replaceState(null, "", "#/");
  if (given.has("failed")) return leave(given.get("failed"));
  try {
    if (given.has("link")) keepToken((await (await request("POST", "session", { token: given.get("link") })).json()).token);
  } catch {
    if (!hasToken()) return leave("link");
  }
  if (!hasToken()) return leave();
  try {
    if (!session.caller || given.has("link")) session.caller = await get("session");
  } catch (error) {
    if (hasToken()) replacePage(heading(error.message));
    return;
  }
  show();
}

setTheme(localStorage.getItem("sentinel-theme") ?? "");
addEventListener("hashchange", enter);
addEventListener("signedout", () => hasToken() && leave("token"));
setInterval(() => main.querySelectorAll("[data-relative]").forEach((each) => (each.textContent = relative(each.dateTime))), 1000);
enter();
