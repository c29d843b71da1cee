// The token is sent as a header and never as a cookie, so another site cannot act with it.

import { save } from "./dom.js";

const KEY = "sentinel-token";
export const session = { caller: null };
export const may = (right) => session.caller?.rights.includes(right);
export const hasToken = () => Boolean(localStorage.getItem(KEY));
export const keepToken = (token) => (token ? localStorage.setItem(KEY, token) : localStorage.removeItem(KEY));

/** For a template whose values are parts of a path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export async function request(method, route, { query = {}, body, signal, token } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = { Authorization: `Bearer ${token ?? localStorage.getItem(KEY)}` };
  if (body) headers["Content-Type"] = "application/json";
  let reply;
  try {
    reply = await fetch(`/api/v1/${route}?${search}`, { method, headers, signal, body: JSON.stringify(body) });
  } catch {
    throw new Error("The master does not answer.");
  }
  if (reply.ok) return reply;
  if (reply.status === 401 && !token) dispatchEvent(new Event("signedout"));
  const { error, hint } = await reply.json().catch(() => ({ error: `HTTP ${reply.status}` }));
  throw new Error(hint ? `${error} (${hint})` : error);
}

export const get = async (route, query) => (await request("GET", route, { query })).json();
export const post = async (route, body = {}) => (await request("POST", route, { body })).json();
export const download = async (name, route, query) => save(name, await (await request("GET", route, { query })).blob());

export async function page(route, query) {
  const reply = await request("GET", route, { query });
  return { items: await reply.json(), next: reply.headers.get("Next-Cursor") };
}

/** Every page of a list. */
export async function getAll(route) {
  const found = [];
  for (let cursor = ""; cursor !== null; ) {
    const { items, next } = await page(route, { cursor });
    found.push(...items);
    cursor = next;
  }
  return found;
}

/** Calls `take` with each batch of live events, and resumes by id after a break. */
export async function follow(query, signal, take) {
  let { since } = query;
  while (!signal.aborted) {
    try {
      const reply = await request("GET", "events/stream", { query: { ...query, since }, signal });
      const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const blocks = (rest + chunk.value).split("\n\n");
        rest = blocks.pop();
        const lines = blocks.flatMap((block) => block.split("\n"));
        since = lines.findLast((line) => line.startsWith("id: "))?.slice(4) ?? since;
        const events = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
        take(events.filter((each) => each.id));
      }
    } catch {
      // It is tried again below.
    }
    await new Promise((done) => setTimeout(done, 2000));
  }
}
