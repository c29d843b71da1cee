import { approvals, drill, leases, pauseSwitch, some } from "../acts.js";
import { get, page } from "../api.js";
import { h } from "../dom.js";
import { badge, card, count, empty, figures, heading, items, link, more, plural, soft, text, when } from "../parts.js";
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

const PAGE = 100;
const waitingIn = (each) => each.storm?.approvals ?? 1;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const rest = (number, name) => number > 0 && empty(`${count(number)} more. `, link(`?show=${name}`, "Show all"));

/** One list by itself, a page at a time. */
const LISTS = {
  leases: ["Containment in force", leases],
  approvals: ["Waiting for approval", approvals],
};
const whole = {
  load: ({ query: { show, storm, cursor } }) => page(show, { limit: PAGE, cursor, storm, storms: show === "approvals" }),
  draw({ items: found, next }, { query }) {
    const [name, draw] = LISTS[query.show];
    const shown = found.length ? draw(found) : empty("There is nothing here any more.");
    return [heading(query.storm ? "The approvals in this storm" : name, link("", "Back to the overview")), card(null, {}, shown, more("", query, next, "Next"))];
  },
};

const summary = {
  load: () => Promise.all([get("status"), get("activity"), get("approvals", { storms: true, limit: SHOWN }), get("leases", { limit: SHOWN }), get("incidents", { limit: 5 })]),
  draw([status, { hours }, waiting, held, incidents]) {
    const names = Object.keys(status.minions);
    const connected = names.filter((name) => status.minions[name].connected);
    const [wrong, contained] = [troubles(status), sum(Object.values(status.leases))];
    return [
      heading(title, drill(connected), !status.pauses.some((each) => !each.rule) && pauseSwitch(null, false)),
      status.pauses.map((each) =>
        card(`${each.rule ?? "All automatic response"} is paused`, { tone: "warn", actions: pauseSwitch(each.rule, each) },
          h("p", null, "By ", text(each.user), ", ", when(each.since), each.reason && [": ", text(each.reason)])),
      ),
      figures([
        ["Waiting for approval", count(status.approvals), status.approvals && "warn"],
        ["Contained now", count(contained), contained && "busy"],
        ["Minions connected", `${count(connected.length)} of ${count(names.length)}`, connected.length < names.length && "bad"],
        ["Rules that act", `${count(status.rules.enforce)} of ${count(sum(Object.values(status.rules)))}`],
      ]),
      waiting.length > 0 && card("Waiting for approval", { tone: "warn" }, approvals(waiting), rest(status.approvals - sum(waiting.map(waitingIn)), "approvals")),
      h("div.columns", null,
        card("Containment in force", {}, held.length ? leases(held) : empty("Nothing is blocked, locked or isolated."), rest(contained - held.length, "leases")),
        card("Health", {}, wrong.length
          ? items(wrong, ([state, ...words]) => [badge(state), " ", words])
          : empty(names.length ? "Every minion, beacon and forwarder works." : ["There is no minion yet. ", link("fleet", "Add one"), "."])),
      ),
      card("The last 24 hours", {}, h("div.columns", null, chart(hours, "events", "event", "busy"), chart(hours, "decisions", "rule decision", "warn"))),
      card("Latest incidents", { actions: link("incidents", "All incidents") }, incidentTable(incidents)),
    ];
  },
};

const viewOf = ({ query }) => (Object.hasOwn(LISTS, query.show) ? whole : summary);
export const list = {
  load: (place) => viewOf(place).load(place),
  draw: (data, place) => viewOf(place).draw(data, place),
};
