import { ApiError, call, setToken } from "../api.mjs";
import { h } from "../dom.mjs";
import { explain } from "../format.mjs";
import { code } from "../widgets.mjs";

const UNKNOWN = "The dispatcher does not know this token.";

/** @param {() => void} enter */
export function signIn(enter) {
  const field = h("input", { type: "password", autocomplete: "current-password", required: true });
  const failure = h("p", { class: "bad toned", role: "alert" });
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const token = field.value.trim();
    try {
      // A header cannot carry other characters.
      if (!/^[!-~]+$/.test(token)) throw new Error(UNKNOWN);
      setToken(token);
      await call("GET", ["caller"]);
      enter();
    } catch (error) {
      setToken(null);
      failure.textContent = error instanceof ApiError && error.code === "unauthorized" ? UNKNOWN : explain(error);
      field.select();
    }
  };
  return h("form", { class: "panel sign-in", "data-key": "sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" },
      "Use one of the dispatcher's ", code("api_tokens"), " or ", code("read_only_tokens"), ". It is kept until you close this tab."),
    h("label", {}, "API token", field),
    failure,
    h("button", { class: "solid" }, "Sign in"));
}
