// Asking before what cannot be undone, and showing long work.

import { h, render } from "./dom.js";
import { number } from "./format.js";

/** Resolves to whether the admin pressed `verb`. Enter and Escape both say no. */
export function confirmed(question, consequence, verb) {
  const dialog = open(question);
  const buttons = [h("button", "Go back"), h("button.primary", { value: "yes" }, verb)];
  render(
    dialog,
    h("h2", question),
    h("p.muted", consequence),
    h("form.controls", { method: "dialog" }, buttons),
  );
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")),
  );
}

/** Goes through `steps`, which yields how much of `total` is done, until it ends or the admin stops it. */
export async function withProgress(title, total, steps) {
  const dialog = open(title);
  const show = (done) =>
    render(
      dialog,
      h("h2", title),
      h("progress", { max: total, value: done, "aria-label": title }),
      h(
        "p.muted",
        `${number(done)} of ${number(total)}. Stopping, or closing this page, leaves the rest as they are.`,
      ),
      h("form.controls", { method: "dialog" }, h("button", "Stop")),
    );
  show(0);
  dialog.showModal();
  try {
    for await (const done of steps) {
      if (!dialog.open) break;
      show(done);
    }
  } finally {
    dialog.close();
  }
}

function open(label) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "card", ariaLabel: label });
  dialog.addEventListener("close", () => dialog.remove());
  return document.body.appendChild(dialog);
}
