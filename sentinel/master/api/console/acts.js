// What a person can do. Each act asks first, and most take a reason for the audit trail.

import { may, path, post } from "./api.js";
import { h, tell } from "./dom.js";
import { button, choice, code, count, field, items, link, row, soft, text, when } from "./parts.js";

/** `act` gets the form's fields, and returns what to tell. */
export function ask(title, verb, content, act) {
  const problem = h("p.error", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    event.submitter.disabled = true;
    try {
      tell(await act(Object.fromEntries(new FormData(event.target))));
      dialog.close();
      dispatchEvent(new Event("changed"));
    } catch (error) {
      problem.textContent = error.message;
    }
    event.submitter.disabled = false;
  }
  const buttons = row(h("button.primary", null, verb), button("Cancel", () => dialog.close()));
  const form = h("form.stack", { onsubmit }, h("h2", { id: "asked" }, title), content, problem, buttons);
  const dialog = h("dialog.card", { "aria-labelledby": "asked", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

export function withReason(verb, about, act, { kind, fields } = {}) {
  const reason = () => field("Reason", { name: "reason", required: true, pattern: ".*\\S.*", title: "Say why; spaces are no reason.", maxlength: 1000, autofocus: true });
  return may("act") && button(verb, () => ask(`${verb} ${about}`, verb, [fields?.(), reason()], act), { kind, about });
}

export function call(name, positional, named) {
  // Quoted, so that an event's text cannot pass for another argument or action.
  const shown = (value) => (typeof value === "string" && /^[!#-<>-~]+$/.test(value) ? value : JSON.stringify(value));
  if (name.endsWith("ticket.open")) return code(`${name} ${shown(named.title ?? positional[0])}`);
  const pairs = Object.entries(named).map(([key, value]) => `${key}=${shown(value)}`);
  return code([name, ...positional.map(shown), ...pairs].join(" "));
}

export const some = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");

export function approvals(list, { linked = true } = {}) {
  return items(list, (each) => {
    const { storm } = each;
    const what = () => [
      storm && h("p", null, `A storm of ${count(storm.approvals)} approvals, with ${count(storm.actions)} actions. The newest:`),
      each.actions.map(({ function: name, arg, args, minions }) =>
        h("p", null, call(name, arg, args), " on ", text(some(minions).replace("_master", "the master"))),
      ),
    ];
    const vote = (how) => async (given) => {
      const now = await post(path`approvals/${each.id}/${how}`, { ...given, if_jobs: each.jobs });
      if (now.storm?.left_out) return `Your vote is on ${count(now.storm.voted)} approvals. The other ${count(now.storm.left_out)} had ended, or had your vote already.`;
      return now.state === "pending" ? `Noted. It needs ${now.people} people.` : `It is ${now.state}.`;
    };
    const name = each.rule ?? `playbook run ${each.run}`;
    const votes = each.people > 1 && ` ${each.votes.length} of ${each.people} people have approved.`;
    const title = linked && each.cause ? link(path`incidents/${each.cause}`, name) : name;
    const why = h("p.soft", null, "Why: ", text(each.why), ". It lapses ", when(each.expires), ".", votes);
    const inside = storm && h("p", null, link(path`?show=approvals&storm=${each.id}`, "See each of them"));
    const about = storm ? `the ${count(storm.actions)} actions of ${name}` : `the action of ${name}`;
    return h("div.spread", null, h("div", null, h("strong", null, title), what(), inside, why), row(
      withReason("Approve", about, vote("grant"), { kind: "primary", fields: what }),
      withReason("Deny", about, vote("deny"), { fields: what }),
    ));
  });
}

export const leaseName = (lease) => (lease.kind === "firewall" ? "block of " : `${lease.kind} lease on `) + lease.subject;

export function leases(list, { linked = true } = {}) {
  const lengths = { 600: "10 minutes", 3600: "1 hour", 28800: "8 hours", 86400: "1 day" };
  return items(list, (each) => {
    const about = `the ${leaseName(each)} on ${each.minion}`;
    const change = (how, done) => async ({ reason, duration }) => {
      const now = await post(path`leases/${each.id}/${how}`, { reason, duration: duration && Number(duration), if_expires: each.expires });
      const others = (now.still_contained_by ?? []).map(leaseName);
      if (others.length) return `This lease has ended, but ${each.subject} is still contained by the ${some(others)}.`;
      return now.queued ? `${each.minion} has not answered. The request waits for it.` : done;
    };
    const fields = () => choice("Add", "duration", lengths, "3600");
    const source = linked && each.rule && [" · ", link(path`incidents/${each.cause}`, each.rule)];
    const details = soft(each.kind, " on ", text(each.minion), " · ends ", when(each.expires), source);
    return h("div.spread", null, h("div", null, h("p", null, h("strong", null, text(each.subject))), details), row(
      withReason("Extend", about, change("extend", "It is extended."), { fields }),
      withReason("Release", about, change("release", "It is released.")),
    ));
  });
}

/** With no rule, for all automatic response. `pause` is the one in force, if any. */
export function pauseSwitch(rule, pause) {
  const act = async (given) => {
    const done = await post(pause ? "resume" : "pause", { rule, ...given, if_since: pause ? pause.since : "" });
    const [away, left] = [done.not_reached, done.still_paused ?? []];
    const notes = [away.length && `Not reached yet: ${some(away)}.`, left.length && `Still paused: ${some(left)}.`];
    return [pause ? "Resumed." : "Paused.", ...notes].filter(Boolean).join(" ");
  };
  return withReason(pause ? "Resume" : "Pause", rule ?? "all automatic response", act);
}

export function drill(minions) {
  const kinds = { ssh: "Failed SSH logins", privilege: "A process gains root", file: "A file is tampered with" };
  const content = () => [
    h("p.soft", null, "It stages a harmless incident through the live rules. Its ticket is real."),
    choice("Incident", "kind", kinds),
    choice("Minion", "minion", Object.fromEntries(minions.map((name) => [name, name]))),
  ];
  async function act(given) {
    const failed = (await post("drills", given)).find((step) => !step.ok);
    if (failed) throw new Error(`${failed.step}: ${failed.detail}`);
    location.hash = "#/incidents";
    return "The drill went through.";
  }
  return may("act") && minions.length > 0 && button("Run a drill", () => ask("Run a drill", "Run", content(), act));
}
