// Throughput and failures, from the counters that workers keep for each minute.

import { changed, here } from "./address.js";
import { queuePath } from "./api.js";
import { h } from "./dom.js";
import { clock, number, shortNumber } from "./format.js";
import { together, watch } from "./live.js";
import { loaded, tabs } from "./widgets.js";

const SPANS = [
  { name: "1h", label: "1 hour", minutes: 60, perBar: 1, seconds: 5 },
  { name: "6h", label: "6 hours", minutes: 360, perBar: 5, seconds: 30 },
  { name: "24h", label: "24 hours", minutes: 1440, perBar: 20, seconds: 60 },
];

/** Both charts, for these pipelines together. */
export function charts(names) {
  const span = SPANS.find(({ name }) => name === here().query.span) ?? SPANS[0];
  const histories = names.map((name) => watch(`${queuePath(name, "history")}?minutes=${span.minutes}`, span));
  const choices = SPANS.map((each) => [each.label, changed({ span: each.name }), each === span]);
  return h(
    "section.card",
    h("div.bar", h("h2", "Jobs a minute"), tabs("Time span", choices)),
    loaded(together(histories), (all) => {
      const bars = inBars(all.flat(), span);
      return h(
        "div.charts",
        chart("Throughput", ["done"], bars, span),
        chart("Failures", ["retried", "dead"], bars, span),
      );
    }),
  );
}

function inBars(minutes, span) {
  const latest = minutes.reduce((time, { start }) => Math.max(time, Date.parse(start)), 0);
  const first = latest - (span.minutes - 1) * 60_000;
  const width = span.perBar * 60_000;
  const bars = Array.from({ length: span.minutes / span.perBar }, (_, at) => ({
    start: first + at * width,
    minutes: [],
  }));
  for (const minute of minutes)
    bars[Math.floor((Date.parse(minute.start) - first) / width)]?.minutes.push(minute);
  return bars;
}

function chart(title, outcomes, bars, span) {
  const counts = bars.map((bar) =>
    outcomes.map((outcome) => sum(bar.minutes.map((minute) => minute[outcome]))),
  );
  const top = roundedUp(Math.max(...counts.map(sum)) / span.perBar);
  const inWords = (some) => outcomes.map((outcome, at) => `${number(some[at])} ${outcome}`);
  const totals = inWords(outcomes.map((_, at) => sum(counts.map((some) => some[at]))));
  const columns = counts.map((some, x) =>
    h(
      "g",
      h("title", `${span.perBar} min from ${clock(bars[x].start)}: ${inWords(some).join(", ")}`),
      h("rect.column", { x, width: 1, height: 1 }),
      stack(
        x,
        some.map((count) => count / span.perBar / top),
        outcomes,
      ),
    ),
  );
  const frame = { viewBox: `0 0 ${bars.length} 1`, preserveAspectRatio: "none", role: "img" };
  const times = [0, 1, 2, 3].map((quarter) => clock(bars[(quarter * bars.length) / 4].start));
  return h(
    "figure",
    h(
      "figcaption",
      h("h3", title),
      outcomes.map((outcome, at) => h("span.legend", { class: outcome }, totals[at])),
    ),
    axis("values", [top, top / 2, 0].map(shortNumber)),
    h("svg", { ...frame, "aria-label": `${title}, last ${span.label}: ${totals.join(", ")}` }, columns),
    axis("times", [...times, "now"]),
  );
}

/** One failure beside a million still shows. */
function stack(x, shares, outcomes) {
  let y = 1;
  return shares.map((share, at) => {
    const height = share && Math.max(share, 0.015);
    y -= height;
    return h("rect", { class: outcomes[at], x: x + 0.12, y, width: 0.76, height });
  });
}

function axis(kind, labels) {
  return h(
    "div.axis",
    { class: kind, "aria-hidden": "true" },
    labels.map((label) => h("span", label)),
  );
}

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= value);
}

function sum(numbers) {
  return numbers.reduce((total, each) => total + each, 0);
}
