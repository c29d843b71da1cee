import { withReason } from "../acts.js";
import { get, page, post } from "../api.js";
import { h } from "../dom.js";
import { badge, card, choice, code, count, empty, field, figures, filters, heading, more, row, soft, table, text, when } from "../parts.js";

export const title = "Findings";
const TONES = { critical: "bad", high: "warn", overdue: "bad", fixed: "good" };
const STATES = { "": "Open", overdue: "Overdue", unmatched: "With no minion", accepted: "Accepted", fixed: "Fixed", all: "All" };
const SEVERITIES = { "": "Any", critical: "Critical", high: "High or worse", medium: "Medium or worse", low: "Low or worse" };
const DAYS = { 7: "7 days", 30: "30 days", 90: "90 days", 365: "A year" };
const mark = (word) => badge(word, TONES[word] ?? "");
const lines = (...parts) => parts.filter(Boolean).map((each) => h("div", null, each));

function what({ title: name, cves, package: part }) {
  const others = cves.length > 2 && soft(` and ${cves.length - 2} more`);
  return h("div", null, lines(text(part ? `${part}: ${name}` : name), cves.length > 0 && [code(cves.slice(0, 2).join(" ")), others]));
}

function where({ minion, candidates, host, port }) {
  const doubt = candidates.length > 0 ? [badge("ambiguous", "warn"), " ", text(candidates.join(" or "))] : badge("no minion", "");
  return h("div", null, lines(minion ? text(minion) : doubt, soft(text([host !== minion && host, port].filter(Boolean).join(" ")))));
}

function standing(each) {
  const notes = {
    fixed: () => when(each.fixed),
    accepted: () => ["ends ", when(each.accepted_until), "; ", text(each.accepted_by), ": ", text(each.reason)],
  };
  const note = notes[each.state]?.() ?? (each.deadline && ["due ", when(each.deadline)]);
  return h("div", null, lines(mark(each.state), note && soft(note)));
}

function decide({ id, revision, state, host, title: name }) {
  const about = `${name} on ${host ?? "no host"}`;
  const accept = ({ days, reason }) => post("findings/accept", { id, if_revision: revision, reason, duration: days * 86400 }).then(() => "The risk is accepted.");
  const reopen = ({ reason }) => post("findings/reopen", { id, if_revision: revision, reason }).then(() => "It is open again.");
  if (state === "accepted") return withReason("Reopen", about, reopen);
  return state !== "fixed" && withReason("Accept", about, accept, { fields: () => choice("For", "days", DAYS, "30") });
}

export const list = {
  load: ({ query }) => Promise.all([page("findings", query), get("findings/summary")]),
  draw([{ items, next }, counts], { query }) {
    if (!Object.values(counts).some(Boolean)) {
      return [heading(title), card(null, {}, empty("There are no findings. Read a scanner's report with ", code("sentinel vuln import FILE"), "."))];
    }
    const figure = (name, key, tone) => [name, count(counts[key]), counts[key] > 0 && tone];
    return [
      heading(title),
      figures([figure("Critical", "critical", "bad"), figure("High", "high", "warn"), figure("Overdue", "overdue", "bad"), figure("With no minion", "unmatched"), figure("Accepted", "accepted")]),
      filters("findings", "Search",
        choice("State", "state", STATES, query.state),
        choice("Severity", "severity", SEVERITIES, query.severity),
        field("Minion or host", { name: "host", value: query.host }),
        field("CVE", { name: "cve", placeholder: "CVE-2024-6387", pattern: "[Cc][Vv][Ee]-[0-9]{4}-[0-9]{4,12}", value: query.cve })),
      card(null, {}, items.length ? table(items, {
        Severity: (each) => mark(each.severity),
        Finding: what,
        Host: where,
        State: standing,
        Actions: (each) => row(decide(each)),
      }) : empty("No finding matches. Widen the search."), more("findings", query, next, "More")),
    ];
  },
};
