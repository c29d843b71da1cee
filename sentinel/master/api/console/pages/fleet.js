import { ask } from "../acts.js";
import { getAll, may, page, path, post } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, code, count, empty, field, filters, heading, link, more, row, table, text } from "../parts.js";

export const title = "Fleet";
const WARNINGS = {
  accept: ["Compare this with ", "sentinel call --local key.finger", " on that host. A stranger can pick any id."],
  reject: ["It is cut off at once, and cannot ask again."],
  delete: ["It is cut off at once. If it still runs, it asks again."],
};

function change(key, act) {
  const verb = act[0].toUpperCase() + act.slice(1);
  const [before, command, after] = WARNINGS[act];
  const content = () => [code(key.fingerprint), h("p.soft", null, before, code(command), after)];
  const done = async () => `The key is ${(await post(path`keys/${key.fingerprint}/${act}`, { if_state: key.state })).state}.`;
  const about = `the key of ${key.minion}`;
  return may("administer") && button(verb, () => ask(`${verb} ${about}`, verb, content(), done), { about });
}

function beacons({ beacons: all }) {
  const failing = Object.keys(all).filter((name) => !all[name]);
  const total = Object.keys(all).length;
  return total > 0 && row(`${total - failing.length} of ${total} work`, failing.map((name) => badge(name, "bad")));
}

export const list = {
  load: ({ query }) => Promise.all([page("minions", query), getAll("keys")]),
  draw([{ items: minions, next }, keys], { query }) {
    const others = keys.filter((each) => each.state !== "accepted");
    const accepted = new Map(keys.filter((each) => each.state === "accepted").map((each) => [each.minion, each]));
    const none = query.pattern ? "No minion matches." : ["No minion is accepted. Start ", code("sentinel minion"), " on a host; its key then waits here."];
    return [
      heading(title),
      others.length > 0 && card("Keys that are not accepted", { tone: "warn" }, table(others, {
        Minion: (each) => text(each.minion),
        State: (each) => badge(each.state),
        Fingerprint: (each) => code(each.fingerprint),
        Actions: (each) => row(each.state === "unaccepted" && [change(each, "accept"), change(each, "reject")], change(each, "delete")),
      })),
      (accepted.size > 10 || query.pattern) && filters("fleet", "Filter", field("Ids", { name: "pattern", placeholder: "web*", value: query.pattern })),
      card("Minions", {}, minions.length ? table(minions, {
        Minion: (each) => link(path`events?origin=${each.id}`, each.id),
        State: (each) => badge(each.connected ? "connected" : "away"),
        System: ({ grains }) => text([grains.os, grains.osrelease].filter(Boolean).join(" ").slice(0, 60)),
        Beacons: beacons,
        Spooled: (each) => each.spool !== null && count(each.spool),
        Actions: (each) => accepted.has(each.id) && row(change(accepted.get(each.id), "reject")),
      }) : empty(none), more("fleet", query, next, "More")),
    ];
  },
};
