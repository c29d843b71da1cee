import { page } from "../api.js";
import { card, clock, code, empty, field, filters, heading, link, more, table, text } from "../parts.js";

export const title = "Audit";

const gist = ({ data, rule }) =>
  [data.fun ?? data.operation ?? data.name ?? data.playbook ?? data.control ?? rule, data.controls && `${data.id}: ${data.controls.join(", ")}`, data.status, data.reason || data.votes?.at(-1)?.reason].filter(Boolean).join(" · ").slice(0, 200);

export const list = {
  load: ({ query }) => page("audit", query),
  draw: ({ items, next }, { query }) => [
    heading(title),
    filters("audit", "Search", field("Kind", { name: "kind", placeholder: "approval.*", value: query.kind }), field("User", { name: "user", value: query.user }), field("Rule", { name: "rule", value: query.rule })),
    card(null, {}, items.length ? table(items, {
      Time: (each) => clock(each.time, { date: true }),
      Kind: (each) => (each.event ? link(`events/${each.event}`, each.kind) : each.kind),
      Who: (each) => text(each.user),
      What: (each) => code(gist(each)),
    }) : empty("No entry matches. Widen the search."), more("audit", query, next)),
  ],
};
