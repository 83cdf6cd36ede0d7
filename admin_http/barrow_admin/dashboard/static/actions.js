// Buttons that change something, and the notices that say what came of it.

import { h, render } from "./dom.js";
import { refresh } from "./live.js";

const NOTICE_SECONDS = 6;

/** `run()` gives the words for a notice, or nothing if the admin thought better of it. */
export function action(text, run, attributes = {}) {
  const onclick = async ({ currentTarget: button }) => {
    if (button.ariaBusy) return; // not `disabled`, which would drop the keyboard's focus
    button.ariaBusy = "true";
    try {
      const outcome = await run();
      if (outcome) notify(outcome);
    } catch (error) {
      notify(error.message, "bad");
    }
    await refresh();
    button.ariaBusy = null;
  };
  return h("button", { onclick, ...attributes }, text);
}

let fading;

/** Bad news stays until it is dismissed. */
export function notify(text, tone) {
  const notices = document.querySelector("#notices");
  const dismiss = () => render(notices);
  const close = h("button.quiet", { onclick: dismiss, "aria-label": "Dismiss" }, "✕");
  render(notices, h("div.card.notice", { class: tone }, h("span", text), close));
  clearTimeout(fading);
  if (tone !== "bad") fading = setTimeout(dismiss, NOTICE_SECONDS * 1000);
}
