import { some, withReason } from "../acts.js";
import { get, getAll, post } from "../api.js";
import { h, svg } from "../dom.js";
import { badge, card, clock, code, empty, facts, heading, link, table, text, toneOf, when } from "../parts.js";

export const title = "Playbooks";
const [WIDTH, HEIGHT, GAP] = [220, 58, 30];

/** From the top down. Steps that can run at the same time stand side by side. */
function graph(steps) {
  const [stages, places] = [[], new Map()];
  for (const step of steps) {
    const stage = Math.max(-1, ...step.needs.map((name) => places.get(name).stage)) + 1;
    places.set(step.name, { stage, column: (stages[stage] ??= []).push(step) - 1 });
  }
  const width = Math.max(...stages.map((each) => each.length)) * (WIDTH + GAP);
  const at = (name) => {
    const { stage, column } = places.get(name);
    return [width / 2 + (column - (stages[stage].length - 1) / 2) * (WIDTH + GAP), 2 + stage * (HEIGHT + GAP)];
  };
  const edge = ([x, y], [toX, toY]) => svg("path", { d: `M${x} ${y + HEIGHT}C${x} ${toY} ${toX} ${y + HEIGHT} ${toX} ${toY}` });
  const short = (words) => (words.length > 30 ? `${words.slice(0, 29)}…` : words);
  const box = (step, [x, y]) =>
    svg("g", { class: toneOf(step.state === "pending" ? "" : step.state), transform: `translate(${x - WIDTH / 2} ${y})` },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { class: "name", x: 12, y: 24 }, step.name.slice(0, 17)),
      svg("text", { x: WIDTH - 12, y: 24, "text-anchor": "end" }, step.state),
      svg("text", { x: 12, y: 44 }, short(step.does)),
    );
  const size = { width, viewBox: `0 0 ${width} ${stages.length * (HEIGHT + GAP) - GAP + 4}`, "aria-hidden": "true" };
  const drawing = svg("svg", size, steps.flatMap((step) => step.needs.map((name) => edge(at(name), at(step.name)))), steps.map((step) => box(step, at(step.name))));
  drawing.style.minWidth = `${width * 0.6}px`;
  return h("div.graph", { tabindex: 0, role: "img", "aria-label": "The steps as a graph. The table lists the same." }, drawing);
}

const MEMBER_TONES = { updated: "good", updating: "busy", "rolling back": "warn", "rolled back": "warn", stuck: "bad", untouched: "warn" };
const SHOWN = 200;

function wave({ name, wave }) {
  const rank = (each) => (each.reason ? 0 : each.phase ? 1 : 2);
  const members = wave.members.length > SHOWN ? wave.members.toSorted((a, b) => rank(a) - rank(b)).slice(0, SHOWN) : wave.members;
  return card(`Wave: ${name}`, {},
    facts({
      Members: Object.entries(wave.counts).map(([state, number]) => `${number} ${state}`).join(", "),
      Failures: `${wave.failures}, with a budget of ${wave.budget}`,
      Mode: wave.emergency && "Emergency: all at once",
      Waiting: text(wave.waiting),
      Halted: text(wave.halted),
    }),
    table(members, {
      Member: (each) => text(each.name),
      Batch: (each) => (each.canary ? "canary" : each.batch),
      State: (each) => badge(each.state, MEMBER_TONES[each.state] ?? ""),
      Group: (each) => text(each.groups.join(", ")),
      Note: (each) => text([each.phase, each.action, each.held && "held for approval", each.reason].filter(Boolean).join(": ")),
    }),
    members.length < wave.members.length && empty(`${SHOWN} are shown, those in trouble or under way first.`),
  );
}

export const list = {
  load: () => Promise.all([get("runs"), getAll("playbooks")]),
  draw: ([runs, playbooks]) => [
    heading(title),
    card("Runs", {}, runs.length ? table(runs, {
      Playbook: (each) => link(`runs/${each.id}`, each.playbook),
      State: (each) => badge(each.state),
      Rule: (each) => each.rule && link(`incidents/${each.cause}`, each.rule),
      Started: (each) => when(each.started),
    }) : empty("None has run. A rule can start one, and so can ", code("sentinel playbook run NAME"), ".")),
    card("On the master", {}, playbooks.length
      ? table(playbooks, { Playbook: (each) => each.playbook, Does: (each) => each.description, Inputs: (each) => code(Object.keys(each.inputs).join(" ")) })
      : empty("There is none. ", code("sentinel init"), " writes the shipped ones.")),
  ],
};

export const one = {
  load: ({ id }) => get(`runs/${id}`),
  draw(run) {
    const cancel = (given) => post(`runs/${run.id}/cancel`, given).then(() => "It stops, and undoes its steps.");
    const steer = (verb, said, seen) => withReason(verb, `this run of ${run.playbook}`, (given) => post(`runs/${run.id}/${verb.toLowerCase()}`, { ...given, ...seen }).then(() => said));
    const hosts = ({ minions }) => some(Object.keys(minions).filter((name) => name !== "_master").map((name) => `${name}: ${minions[name]}`));
    const times = { Started: clock(run.started, { date: true }), Ended: run.ended && clock(run.ended, { date: true }) };
    return [
      heading(run.playbook,
        run.state === "running" && steer("Pause", "What is under way ends, and nothing more starts."),
        run.state === "paused" && steer("Resume", "It goes on.", { if_pauses: run.pauses }),
        ["running", "paused"].includes(run.state) && withReason("Stop", `this run of ${run.playbook}`, cancel),
      ),
      card(null, {}, facts({ State: badge(run.state), ...times, Incident: run.rule && link(`incidents/${run.cause}`, run.rule), Inputs: code(JSON.stringify(run.inputs).slice(0, 300)) }), text(run.reason)),
      card("Steps", {}, graph(run.steps), table(run.steps, {
        Step: (each) => each.name,
        State: (each) => badge(each.state),
        After: (each) => each.needs.join(", "),
        Minions: hosts,
        Note: (each) => text([each.reason, each.undo?.state && `undo: ${each.undo.state}`].filter(Boolean).join("; ").slice(0, 400)),
      })),
      ...run.steps.filter((each) => each.wave).map(wave),
    ];
  },
};
