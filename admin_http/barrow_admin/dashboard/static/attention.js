// The top of the overview: all that is stuck, why, and a link to where it is mended.

import { link } from "./address.js";
import { queuePath } from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { holdUp } from "./health.js";
import { together, watch } from "./live.js";

/** `queues` are the pipelines' latest details, each with its `name`. */
export function attention(queues) {
  const schedules = watch("api/admin/periodic", { seconds: 5 });
  const all = [...queues, schedules];
  const outages = new Set(all.filter(({ error }) => error).map(({ error }) => error.message));
  const findings = [
    ...[...outages].map((message) => finding("bad", null, h("strong", message))),
    ...queues.flatMap(({ data }) => (data ? [stuck(data), dead(data)] : [])),
    ...(schedules.data ?? []).map(failedRun),
  ].filter(Boolean);
  if (findings.length) return h("section.card", h("div.bar", h("h2", "Needs attention")), h("ul.findings", findings));
  return together(all).data && h("p.card.finding.good", "Nothing is stuck, and no message is dead.");
}

function stuck(queue) {
  const held = holdUp(queue);
  return held && finding(held.tone, link(["pipelines", queue.name, "running"]), [h("strong", queue.name), ` ${held.why}`]);
}

function dead({ name, dead: count }) {
  if (!count) return null;
  const newest = watch(`${queuePath(name, "dead")}?pageSize=1`, { seconds: 5 }).data?.items[0];
  const words = [h("strong", name), ` has ${counted(count, "dead message")}`];
  return finding("bad", link(["pipelines", name, "dead"]), words, newest?.error);
}

function failedRun({ name, lastRun }) {
  if (!lastRun || lastRun.outcome === "done") return null;
  return finding("warn", link(["periodic"]), [h("strong", name), " failed in its last run"], lastRun.error);
}

function finding(tone, href, words, cause) {
  return h("li", h("a.finding", { class: tone, href }, h("span", words), cause && h("code.clipped", cause)));
}
