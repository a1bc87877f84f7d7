// Asks for a token. It is sent in a header, and never in a URL.

import { setToken, token } from "./api.js";
import { h, heading } from "./dom.js";
import { redraw } from "./route.js";

export function signInView(error) {
  const secret = h("input", {
    id: "token",
    type: "password",
    autocomplete: "current-password",
    pattern: "[ -~]+",
    title: "A token has only ASCII characters.",
    required: true,
    autofocus: true,
  });
  const lasting = h("input", { type: "checkbox" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(secret.value.trim(), lasting.checked);
    redraw({ fresh: true });
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    heading("This daemon needs a token"),
    h("p.muted", "Use one with the read scope, from the file that --tokens names."),
    token() && h("p.bad", { role: "alert" }, `Refused: ${error.message}.`),
    h("label.field", "Token", secret),
    h("label", lasting, " Keep it in this browser after the tab closes"),
    h("button.primary", "Sign in"),
  );
}
