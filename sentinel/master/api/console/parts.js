// The pieces that pages are made of.

import { h, present, tell } from "./dom.js";

const TONES = {
  good: "ok ended connected accepted enforce granted",
  warn: "waiting pending approve paused retrying unaccepted cancelling held expired",
  bad: "failed refused denied rejected away failing interrupted invalid",
  busy: "contained running",
};
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(word)) ?? "";
export const badge = (word, tone = toneOf(word)) => h(`span.badge.${tone}`, null, word);

/** For what a host or an attacker wrote: it cannot reorder the text around it. */
export const text = (value) => (value || value === 0 ? h("bdi", null, String(value)) : null);
export const code = (value) => value && h("code", null, text(value));
export const soft = (...children) => h("span.soft", null, children);
export const link = (route, ...children) => h("a", { href: `#/${route}` }, children);
export const row = (...children) => (present(children).length ? h("div.row", null, children) : null);
export const empty = (...children) => h("p.empty", null, children);
export const count = (number) => (number ?? 0).toLocaleString();
export const plural = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;
export const json = (value) => h("pre", null, JSON.stringify(value, null, 2));

export function relative(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([length]) => Math.abs(seconds) >= length * 1.5) ?? [1, "s"];
  const amount = `${Math.round(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 1 ? `in ${amount}` : `${amount} ago`;
}
export const when = (iso) =>
  iso && h("time", { datetime: iso, title: new Date(iso).toLocaleString(), "data-relative": true }, relative(iso));

export function clock(iso, { date = false } = {}) {
  const day = date ? { month: "short", day: "numeric" } : { fractionalSecondDigits: 3 };
  const options = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", ...day };
  return h("time", { datetime: iso, title: iso }, new Date(iso).toLocaleString(undefined, options));
}

export const heading = (title, ...actions) => h("div.spread", null, h("h1", null, title), row(actions));

export function card(title, { tone = "", actions } = {}, ...children) {
  const head = title && h("div.spread", null, h("h2", null, title), actions);
  return h(`section.card.stack.${tone}`, null, head, children);
}

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => present([value]).length);
  return h("dl.facts", null, known.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))));
}

export const figures = (list) =>
  h("dl.figures", null, list.map(([name, value, tone]) => h(`div.card`, null, h("dt", null, name), h(`dd.${tone || ""}`, null, value))));

export const items = (list, draw) => h("ul.items", null, list.map((each) => h("li", null, draw(each))));

/** `columns` maps each heading to what draws its cell. */
export function table(list, columns) {
  const names = Object.keys(columns);
  const label = (name) => (name === "Actions" ? h("span.unseen", null, name) : name);
  const cell = (name, each) => h("td", { "data-label": name === "Actions" ? null : name }, columns[name](each));
  return h(
    "table",
    null,
    h("thead", null, h("tr", null, names.map((name) => h("th", { scope: "col" }, label(name))))),
    h("tbody", null, list.map((each) => h("tr", null, names.map((name) => cell(name, each))))),
  );
}

export function button(label, act, { kind = "", about } = {}) {
  async function onclick({ currentTarget }) {
    if (currentTarget.ariaBusy) return;
    currentTarget.ariaBusy = "true";
    try {
      await act();
    } catch (error) {
      tell(error.message);
    }
    currentTarget.ariaBusy = null;
  }
  return h(`button.${kind}`, { type: "button", onclick, "aria-label": about && `${label} ${about}` }, label);
}

export const field = (label, attributes) => h("label", null, label, h("input", attributes));

export function choice(label, name, options, chosen) {
  const option = ([value, shown]) => Object.assign(h("option", { selected: value === chosen }, shown), { value });
  return h("label", null, label, h("select", { name }, Object.entries(options).map(option)));
}

/** A form that puts its fields in the address, so a search can be shared or gone back to. */
export function filters(route, verb, ...fields) {
  function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].filter(([, value]) => value);
    location.hash = `#/${route}?${new URLSearchParams(given)}`;
  }
  return h("form.card.filters", { onsubmit }, fields, h("button.primary", null, verb));
}

export const more = (route, query, cursor, label = "Older") =>
  cursor && h("p", null, link(`${route}?${new URLSearchParams({ ...query, cursor })}`, label));
