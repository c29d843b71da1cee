import { download, follow, get, page } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, choice, clock, code, empty, facts, field, filters, heading, items, json, link, more, table, text } from "../parts.js";

export const title = "Events";
const MOST = 200;
const SPANS = { "": "Any time", "15m": "15 minutes", "1h": "1 hour", "1d": "1 day", "7d": "7 days" };

const gist = ({ data }) => String(data.line || data.title || data.fun || data.reason || data.state || JSON.stringify(data)).slice(0, 160);

const eventTable = (events) =>
  table(events, {
    Time: (each) => clock(each.time, { date: true }),
    Origin: (each) => text(each.origin),
    Tag: (each) => link(`events/${each.id}`, text(each.tag.replace(/\b([0-9a-f]{6})[0-9a-f]{14,}\b/g, "$1…"))),
    Says: (each) => code(gist(each)),
  });

/** The stream is filtered by tag alone. */
const fits = (query) => ({ tag, origin, data }) =>
  (!query.origin || origin === query.origin) &&
  (!query.address || [data.address, data.source, data.subject].includes(query.address)) &&
  (tag + JSON.stringify(data)).toLowerCase().includes(JSON.stringify(query.text ?? "").slice(1, -1).toLowerCase());

export const list = {
  still: true,
  // The newest id comes first, so that nothing falls between the search and the stream.
  load: async ({ query }) => [await get("events", { limit: 1 }), await page("events", query)],
  draw([[newest], { items: found, next }], { query, signal }) {
    const { cursor, ...search } = query;
    const nothing = () => empty(next ? "Nothing matches among the latest events. Look further back." : ["No event matches. Widen the search, or add one: ", code("sentinel event fire my/test")]);
    const results = h("div", null, found.length ? eventTable(found) : nothing());
    let shown = found;
    const redraw = () => !results.contains(document.activeElement) && results.replaceChildren(eventTable(shown));
    if (!cursor) {
      follow({ tag: query.tag, since: newest?.id ?? "start" }, signal, (events) => {
        const fresh = events.filter((each) => fits(query)(each) && !shown.some(({ id }) => id === each.id));
        shown = [...fresh.reverse(), ...shown].slice(0, MOST);
        if (fresh.length) redraw();
      });
    }
    const input = (label, name, placeholder) => field(label, { name, placeholder, value: query[name], autocapitalize: "off" });
    return [
      heading(title, !cursor && badge("live", "good"), button("Export CSV", () => download("events.csv", "events.csv", search))),
      filters("events", "Search", input("Tag", "tag", "*/ssh_auth/*"), input("Origin", "origin"), input("Address", "address"), input("Text", "text"), choice("Within", "since", SPANS, query.since)),
      card(null, {}, results, more("events", search, next)),
    ];
  },
};

const nodes = (tree) => [tree, ...tree.effects.flatMap(nodes)];

export const one = {
  still: true,
  load: ({ id }) => Promise.all([get(`events/${id}`), get(`explain/${id}`)]),
  draw([event, { chain }]) {
    const verdicts = chain.flatMap(nodes).find(({ id }) => id === event.id)?.rules ?? [];
    const decided = verdicts.some(({ outcome }) => ["fired", "held", "observed"].includes(outcome));
    const about = { Origin: text(event.origin), Time: clock(event.time, { date: true }), Id: code(event.id) };
    return [
      heading(text(event.tag), decided && link(`incidents/${event.id}`, "Open its incident")),
      card(null, {}, facts({ ...about, Cause: event.cause && link(`events/${event.cause}`, event.cause) }), json(event.data)),
      card("What the rules made of it", {}, verdicts.length
        ? items(verdicts, (each) => [h("strong", null, each.rule), " ", badge(each.outcome), " ", text(each.reason)])
        : empty("No rule matches its tag.")),
    ];
  },
};
