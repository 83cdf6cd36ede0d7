// The live worker processes, and what each of them runs.

import { link } from "./address.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { watch } from "./live.js";
import { table } from "./table.js";
import { heading, loaded } from "./widgets.js";

const chip = ({ pipeline, name, running }) =>
  h(
    "a.chip",
    { href: link(["pipelines", pipeline, "running"]), title: name },
    pipeline,
    " ",
    h("span.count", number(running)),
  );

const COLUMNS = [
  { title: "Host", cell: ([{ host }]) => h("span.name", host) },
  { title: "Process", cell: ([{ pid }]) => h("code", pid) },
  {
    title: "Running",
    kind: "number",
    cell: (shares) => number(shares.reduce((sum, { running }) => sum + running, 0)),
  },
  { title: "Pipelines", kind: "lead", cell: (shares) => h("div.controls", shares.map(chip)) },
];

const processOf = ({ host, pid }) => `${host} ${pid}`;

export function workers() {
  // The sidecar lists a worker once for each of its pipelines.
  const list = (shares) =>
    table({
      label: "Workers",
      columns: COLUMNS,
      rows: [...Map.groupBy(shares, processOf)]
        .sort(([a], [b]) => a.localeCompare(b))
        .map(([, group]) => group),
      key: ([share]) => processOf(share),
      none: ["No worker is alive. Start one with ", h("code", "barrow run"), "."],
    });
  return [
    heading("Workers", "The processes whose heartbeat is fresh, with the jobs that each has claimed."),
    h("section.card", loaded(watch("api/admin/workers"), list)),
  ];
}
