import { keepToken } from "../api.js";
import { h } from "../dom.js";
import { card, code, field, heading } from "../parts.js";

const PROBLEMS = new Map([
  ["link", "That link has been used, or is too old."],
  ["token", "The session has ended, or the token is not valid."],
  ["role", "Your account has no role that can read here. Ask an administrator."],
  ["provider", "The sign-in failed. The master's log says why."],
]);

export async function signIn(problem, enter) {
  const { oidc } = await fetch("/auth/methods").then((reply) => reply.json(), () => ({}));
  function onsubmit(event) {
    event.preventDefault();
    keepToken(event.target.token.value.trim());
    enter();
  }
  const token = field("Or paste an API token", { name: "token", type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  return [
    heading("Sign in to Sentinel"),
    card(
      null,
      {},
      PROBLEMS.has(problem) && h("p.error", { role: "alert" }, PROBLEMS.get(problem)),
      oidc && h("a.button.primary", { href: "/auth/login" }, "Sign in with your organisation"),
      h("p", null, "On the master, ", code("sentinel console"), " prints a link that signs you in."),
      h("form.stack", { onsubmit }, token, h("button", null, "Sign in")),
    ),
  ];
}
