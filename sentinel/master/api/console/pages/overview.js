import { approvals, drill, leases, pauseSwitch, some } from "../acts.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { badge, card, count, empty, figures, heading, items, link, plural, soft, text, when } from "../parts.js";
import { incidentTable } from "./incidents.js";

export const title = "Overview";
const SHOWN = 8;
const PROBLEMS_SHOWN = 20;

function chart(hours, key, noun, tone) {
  const most = Math.max(...hours.map((each) => each[key]));
  const total = plural(hours.reduce((sum, each) => sum + each[key], 0), noun);
  const hour = (each) => new Date(each.hour).toLocaleTimeString(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  const bars = hours.map((each) => {
    const bar = h("div", { title: `${hour(each)}: ${plural(each[key], noun)}` });
    bar.style.height = each[key] ? `max(3px, ${(100 * each[key]) / most}%)` : "0";
    return bar;
  });
  return h(
    "div",
    null,
    h("div.spread", null, h("strong", null, total), most > 0 && soft(`at most ${count(most)} an hour`)),
    h(`div.chart.${tone}`, { role: "img", "aria-label": `${total} by hour` }, bars),
    h("div.spread.soft", null, [hours[0], hours[12]].map((each) => h("span", null, hour(each))), h("span", null, "now")),
  );
}

const problem = ({ origin, file, line, reason, hint }) => [
  "failing",
  text([origin === "_master" ? "master" : origin, file && (line ? `${file}:${line}` : file), reason].filter(Boolean).join(": ")),
  hint && [" ", soft(hint)],
];

function troubles({ problems, minions, reactor_lag: lag }) {
  const away = Object.keys(minions).filter((name) => !minions[name].connected);
  const blind = Object.entries(minions).flatMap(([name, { beacons }]) =>
    Object.keys(beacons).filter((each) => !beacons[each]).map((each) => `${each} on ${name}`),
  );
  return [
    ...problems.slice(0, PROBLEMS_SHOWN).map(problem),
    problems.length > PROBLEMS_SHOWN && ["failing", `${count(problems.length - PROBLEMS_SHOWN)} more problems; sentinel doctor lists all`],
    away.length && ["away", link("fleet", plural(away.length, "minion")), `: ${some(away)}`],
    blind.length && ["failing", link("fleet", plural(blind.length, "beacon")), `: ${some(blind)}`],
    lag > 5 && ["waiting", `The rules are ${Math.round(lag)} s behind`],
  ].filter(Boolean);
}

const rest = (list, command) => list.length > SHOWN && empty(`${count(list.length - SHOWN)} more. `, link(command, "Show all"));

export const list = {
  load: () => Promise.all([get("status"), get("activity"), get("approvals"), get("leases"), get("incidents", { limit: 5 })]),
  draw([status, { hours }, waiting, held, incidents], { query }) {
    const names = Object.keys(status.minions);
    const connected = names.filter((name) => status.minions[name].connected);
    const [wrong, first] = [troubles(status), (each) => (query.all ? each : each.slice(0, SHOWN))];
    return [
      heading(title, drill(connected), !status.pauses.some((each) => !each.rule) && pauseSwitch(null, false)),
      status.pauses.map((each) =>
        card(`${each.rule ?? "All automatic response"} is paused`, { tone: "warn", actions: pauseSwitch(each.rule, each) },
          h("p", null, "By ", text(each.user), ", ", when(each.since), each.reason && [": ", text(each.reason)])),
      ),
      figures([
        ["Waiting for approval", count(waiting.length), waiting.length && "warn"],
        ["Contained now", count(held.length), held.length && "busy"],
        ["Minions connected", `${count(connected.length)} of ${count(names.length)}`, connected.length < names.length && "bad"],
        ["Rules that act", `${count(status.rules.enforce)} of ${count(Object.values(status.rules).reduce((a, b) => a + b, 0))}`],
      ]),
      waiting.length > 0 && card("Waiting for approval", { tone: "warn" }, approvals(first(waiting)), !query.all && rest(waiting, "?all=1")),
      h("div.columns", null,
        card("Containment in force", {}, held.length ? leases(first(held)) : empty("Nothing is blocked, locked or isolated."), !query.all && rest(held, "?all=1")),
        card("Health", {}, wrong.length
          ? items(wrong, ([state, ...words]) => [badge(state), " ", words])
          : empty(names.length ? "Every minion, beacon and forwarder works." : ["There is no minion yet. ", link("fleet", "Add one"), "."])),
      ),
      card("The last 24 hours", {}, h("div.columns", null, chart(hours, "events", "event", "busy"), chart(hours, "decisions", "rule decision", "warn"))),
      card("Latest incidents", { actions: link("incidents", "All incidents") }, incidentTable(incidents)),
    ];
  },
};
