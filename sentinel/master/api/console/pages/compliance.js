import { some, withReason } from "../acts.js";
import { get, getAll, page, path, post } from "../api.js";
import { h } from "../dom.js";
import { badge, card, choice, clock, code, count, empty, figures, heading, link, more, row, soft, table, text, when } from "../parts.js";

export const title = "Compliance";
const TONES = { fail: "bad", error: "bad", waived: "warn", corrected: "good", pass: "good", skipped: "" };
const LENGTHS = { 86400: "1 day", 604800: "7 days", 2592000: "30 days", 7776000: "90 days" };
const CHANGES_SHOWN = 100;

const status = (each) => badge(each.status, TONES[each.status]);
const tally = ({ counts }) => row(Object.keys(TONES).filter((name) => counts[name]).map((name) => badge(`${count(counts[name])} ${name}`, TONES[name])));
const failing = ({ counts }) => counts.fail + counts.error;
const described = (each, name) => h("div", null, h("p", null, text(each.title)), soft(name, each.covers.map((one) => [" · ", text(one)])));

function totals(list) {
  const sum = (name) => list.reduce((total, each) => total + each.counts[name], 0);
  const bad = sum("fail") + sum("error");
  return figures([["Failing", count(bad), bad && "bad"], ["Waived", count(sum("waived"))], ["Just corrected", count(sum("corrected"))], ["Passing", count(sum("pass"))]]);
}

function waive(minion, { control }) {
  async function act({ reason, duration }) {
    await post("compliance/waivers", { control, minions: `L@${minion}`, duration: Number(duration), reason, if_unwaived: true });
    return "It is waived.";
  }
  return withReason("Waive", `${control} on ${minion}`, act, { fields: () => choice("For", "duration", LENGTHS, "604800") });
}

function waivers(list) {
  const end = (each) => async (given) => (await post(path`compliance/waivers/${each.id}/end`, given)) && "The waiver has ended.";
  return list.length > 0 && card("Waivers", { tone: "warn" }, table(list, {
    Control: (each) => code(each.control),
    Hosts: (each) => text(some(each.minions)),
    Why: (each) => text(`${each.user}: ${each.reason}`),
    Ends: (each) => when(each.expires),
    Actions: (each) => row(withReason("End", `the waiver of ${each.control} on ${some(each.minions)}`, end(each))),
  }));
}

const unchecked = () => empty("Nothing has been checked yet. Run ", code("sentinel exec '*' compliance.audit"), ", or put it on a schedule.");

export const list = {
  load: ({ query }) => Promise.all([page("compliance/hosts", query), getAll("compliance/controls"), getAll("compliance/waivers")]),
  draw: ([{ items: hosts, next }, controls, waived], { query }) => [
    heading(title),
    controls.length ? totals(controls) : card(null, {}, unchecked()),
    waivers(waived),
    (hosts.length > 0 || query.failing) && card(query.failing ? ["Hosts that fail ", text(query.failing)] : "Hosts", { actions: query.failing && link("compliance", "All hosts") }, hosts.length ? table(hosts, {
      Host: (each) => link(path`compliance/${each.minion}`, each.minion),
      Controls: tally,
      Checked: (each) => when(each.checked) || badge("never", "warn"),
    }) : empty("None does."), more("compliance", query, next, "More")),
    controls.length > 0 && card("Controls", {}, table(controls, {
      Control: (each) => described(each, failing(each) ? link(path`compliance?failing=${each.control}`, each.control) : text(each.control)),
      Hosts: tally,
    })),
  ],
};

export const one = {
  load: ({ id }) => Promise.all([get(path`compliance/hosts/${decodeURIComponent(id)}`), getAll("compliance/waivers")]),
  draw: ([host, waived]) => [
    heading(["Compliance of ", text(host.minion)], host.checked && soft("Checked ", when(host.checked))),
    host.controls.length ? totals([host]) : card(null, {}, unchecked()),
    waivers(waived.filter((each) => each.minions.includes(host.minion))),
    host.controls.length > 0 && card("Controls", {}, table(host.controls, {
      Control: (each) => described(each, text(each.control)),
      Status: status,
      Since: (each) => when(each.since),
      Detail: (each) => code(each.detail),
      Actions: (each) => each.status === "fail" && row(waive(host.minion, each)),
    })),
    host.history.length > 0 && card("Latest changes", {}, table(host.history.slice(0, CHANGES_SHOWN), {
      Time: (each) => clock(each.time, { date: true }),
      Control: (each) => text(each.control),
      Status: status,
      Detail: (each) => code(each.detail),
    })),
  ],
};
