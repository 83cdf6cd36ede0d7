// One stay at an address, with the rows that the admin has selected or opened there.

import { here } from "./address.js";
import { redraw } from "./live.js";

export class Visit {
  selected = new Set();
  opened = new Set();
  /** What the sidecar serves, once it has said. */
  about;

  constructor() {
    ({ path: this.path, query: this.query } = here());
  }

  /** A list stands still meanwhile, or new rows would push those away. */
  get isHeld() {
    return this.selected.size + this.opened.size > 0;
  }

  letGo() {
    this.selected.clear();
    this.opened.clear();
    redraw();
  }
}
