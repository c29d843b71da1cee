import { call, pauseSwitch } from "../acts.js";
import { get, getAll } from "../api.js";
import { h } from "../dom.js";
import { badge, card, choice, clock, code, count, empty, facts, filters, heading, link, plural, row, table, text } from "../parts.js";

export const title = "Rules";
const mode = (rule) => badge(rule.paused ? "paused" : rule.mode);

export const list = {
  load: () => Promise.all([getAll("rules"), get("activity", { hours: 7 * 24 }).then((all) => all.rules), get("status").then((now) => now.pauses)]),
  draw([rules, counts, pauses]) {
    const total = (outcome) => (rule) => count(Object.hasOwn(counts, rule.name) ? counts[rule.name][outcome] : 0);
    const busy = ({ name }) => Object.values(counts[name] ?? {}).reduce((a, b) => a + b, 0);
    const busiestFirst = (a, b) => busy(b) - busy(a) || a.name.localeCompare(b.name);
    const pauseOf = (name) => pauses.find((each) => each.rule === name);
    return [
      heading(title, pauseSwitch(null, pauseOf(null))),
      card("In force, with their last 7 days", {}, rules.length ? table(rules.toSorted(busiestFirst), {
        Rule: (each) => h("div", null, link(`rules/${each.name}`, each.name), h("p.soft", null, each.description)),
        Mode: mode,
        Fired: total("fired"),
        Held: total("held"),
        Observed: total("observed"),
        Refused: total("refused"),
        Actions: (each) => !pauseOf(null) && row(pauseSwitch(each.name, pauseOf(each.name))),
      }) : empty("There is no rule. ", code("sentinel init"), " writes the shipped ones into reactor.d.")),
    ];
  },
};

function replayed({ events, complete, counts, actions }) {
  const totals = Object.entries(counts).map(([name, number]) => `${count(number)} × ${name}`);
  const read = `${complete ? "Of" : "Time ran out. Of the first"} ${plural(events, "event")}, it would have`;
  return [
    h("p", null, totals.length ? `${read} run ${totals.join(", ")}.` : `${read} acted on none.`),
    actions.length > 0 && table(actions.toReversed(), {
      Event: (each) => link(`events/${each.event}`, clock(each.time, { date: true })),
      Action: (each) => (each.refused ? text(`Refused: ${each.refused}`) : call(each.function, each.arg, each.args)),
      Target: (each) => text(each.target),
    }),
  ];
}

export const one = {
  still: true,
  load: ({ id, query }) => Promise.all([getAll("rules"), query.days && get(`rules/${id}/replay`, query)]),
  draw([rules, replay], { id, query }) {
    const rule = rules.find((each) => each.name === id);
    if (!rule) throw new Error("There is no such rule.");
    const about = { Mode: mode(rule), "Runs on": rule.runs_on, Matches: code(rule.match.join("\n")), Version: code(rule.version) };
    return [
      heading(rule.name),
      card(null, {}, rule.description && h("p", null, rule.description), facts({ ...about, Covers: [...rule.attack, ...rule.controls].join(", ") })),
      filters(`rules/${id}`, "Replay", choice("Over the past", "days", { 1: "day", 7: "7 days", 30: "30 days" }, query.days ?? "7")),
      card("Replay", {}, replay ? replayed(replay) : empty("A replay shows what this rule would have done with the stored events. It does nothing.")),
    ];
  },
};
