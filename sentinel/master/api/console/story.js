// An incident's events as sentences, and as a report.

import { download, may, path } from "./api.js";
import { call, leaseName, some } from "./acts.js";
import { h, save } from "./dom.js";
import { button, clock, code, json, link, plural, soft, text, toneOf } from "./parts.js";

const host = (name) => name.replace("_master", "the master");
const quoted = (reason) => reason && [": “", text(reason), "”"];
const VERDICTS = { fired: "fired", observed: "only observed", held: "waited for approval" };
const VOTES = { granted: "Approved", denied: "Denied", voted: "Approved, and waits for another,", expired: "The approval lapsed", withdrawn: "The approval was withdrawn" };

function decision(data, outcome) {
  if (outcome === "refused") return ["bad", [`Rule ${data.rule} was refused an action`, quoted(data.reason)]];
  if (!data.actions) return ["warn", [`Rule ${data.rule} is held`, quoted(data.reason)]];
  const would = outcome === "observed" && data.actions.map((each) => h("p", null, "Would run ", call(each.function, each.arg, each.args)));
  const sentence = [`Rule ${data.rule} matched ${plural(data.events.length, "event")}, and ${VERDICTS[outcome]}`, quoted(data.reason)];
  return [outcome === "fired" ? "busy" : "warn", sentence, would];
}

function job(data, step) {
  if (step === "new") {
    const who = data.user.startsWith("rule:") ? "The rule" : data.user.startsWith("playbook for ") ? "The playbook" : text(data.user);
    return ["", [who, ` asked for ${data.fun} on ${host(some(data.minions))}`, quoted(data.reason)]];
  }
  const why = !data.success && code((typeof data.return === "string" ? data.return : data.return?.reason || JSON.stringify(data.return)).slice(0, 300));
  return step !== "merged" && [toneOf(data.status), `${data.fun} on ${host(data.id)}: ${data.status}`, why];
}

function lease(data, change) {
  const what = ["The ", text(leaseName(data)), ` on ${data.minion}`];
  if (change === "ended") return ["good", [what, data.ended === "expired" ? " ran out" : " was released"]];
  return ["busy", [what, change === "started" ? " began" : " was extended", ", until ", clock(data.expires, { date: true })]];
}

function archive(data) {
  const fetch = () => download(`${data.evidence}.zip`, path`evidence/${data.evidence}`);
  return ["good", `Evidence from ${data.minion} is stored`, may("act") && h("p", null, button("Download", fetch, { about: "the evidence" }))];
}

/** A tone, a sentence, and perhaps more below it. */
function told({ tag, data, origin }) {
  const [own, family, , what, part] = tag.split("/");
  const vote = what !== "requested" && data.votes?.at(-1);
  switch (own === "sentinel" && family) {
    case "rule": return decision(data, what);
    case "job": return job(data, what);
    case "lease": return lease(data, what);
    case "evidence": return archive(data);
    case "approval":
      if (what === "requested") return ["warn", ["Approval was asked for", quoted(data.why)]];
      return [toneOf(what), [VOTES[what], vote && what !== "expired" && [" by ", text(vote.user), quoted(vote.reason)]]];
    case "playbook":
      return [toneOf(data.state), ["Playbook ", link(path`runs/${data.run}`, data.playbook), ` ${part ? `${what} ${part}` : what}`, data.state && `: ${data.state}`]];
    case "ticket":
    case "notice":
      if (what === "folded") return ["", ["The alert was counted in the ticket of a storm", quoted(data.title)]];
      if (!data.receiver) return ["", [`A ${family} was ${what}`, quoted(data.title)]];
      return [what === "delivered" ? "good" : "warn", [`The ${family} was ${what} at ${data.receiver}`, quoted(data.detail || data.reference)]];
  }
  const name = tag.replace(`sentinel/beacon/${origin}/`, "");
  return ["", [text(name), soft(" from ", text(host(origin)))], code(data.line ?? data.raw ?? data.cmdline ?? data.change)];
}

function entry(event) {
  let parts;
  try {
    parts = told(event);
  } catch {
    // It was fired by hand, with other fields.
  }
  const [tone, sentence, detail] = parts || ["", text(event.tag)];
  const fields = h("details", null, h("summary", null, sentence), json(event));
  const hasLink = fields.querySelector("summary a");
  return h(`li.${tone}`, null, clock(event.time), h("div", null, hasLink ? h("p", null, sentence) : fields, detail));
}

/** A ticket's or a lease's own event tells more than the job that made it. */
const isEcho = ({ tag, data }) =>
  tag.startsWith("sentinel/job/") && data.success !== false && (/^(ticket|notify)\./.test(data.fun) || (data.success && /^lease\./.test(data.fun)));

export const timeline = (events) => h("ol.timeline", null, events.filter((each) => !isEcho(each)).map(entry));

const REPORT_HEAD = `<!doctype html><html lang="en"><meta charset="utf-8"><title>Incident report</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>body{font:15px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}
li{margin:.6rem 0}time,dt{color:#555}dd{margin:0 0 .5rem}p{margin:0}pre,code{white-space:pre-wrap;overflow-wrap:anywhere}</style>`;

export function saveReport(incident, title, summary) {
  const body = h("main", null, h("h1", null, title), summary, h("h2", null, "Timeline"), timeline(incident.events));
  for (const each of body.querySelectorAll("button")) each.remove();
  for (const each of body.querySelectorAll("a")) each.replaceWith(each.textContent);
  for (const each of body.querySelectorAll("time")) each.textContent = each.dateTime;
  save(`incident-${incident.id}.html`, new Blob([REPORT_HEAD, body.outerHTML], { type: "text/html" }));
}
