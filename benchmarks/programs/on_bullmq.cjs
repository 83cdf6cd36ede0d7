// BullMQ on Node, keeping no finished jobs. It does what workload.py does for the Python sides.
// Usage: on_bullmq.cjs work | on_bullmq.cjs one|many|trickle FIRST STOP
const fs = require("node:fs");
const timers = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const CASE = JSON.parse(process.env.BENCH_CASE);
const FOLDER = process.env.BENCH_FOLDER;
const QUEUES = Array.from({ length: CASE.queues }, (_, index) => `jobs${index}`);
const BULK = Math.max(1, Math.min(1000, Math.floor(10_000_000 / (CASE.payload_bytes + 1))));
const { hostname: host, port } = new URL(process.env.BARROW_REDIS_URL);
const connection = { host, port: Number(port) };

const now = () => Number(process.hrtime.bigint()) / 1e9;

function work() {
  // Node cannot map a file, and a write for each job would slow it, so the tally is saved on a timer.
  const runs = new Uint8Array(CASE.jobs);
  const tally = fs.openSync(`${FOLDER}/${process.pid}.tally`, "w");
  let unsaved = false;
  setInterval(() => {
    if (unsaved) fs.writeSync(tally, runs, 0, runs.length, 0);
    unsaved = false;
  }, 20);

  async function handler({ data: { number, sent }, attemptsMade }) {
    if (CASE.work === "pickup") fs.appendFileSync(`${FOLDER}/pickups`, `${now() - sent}\n`);
    runs[number] += 1;
    unsaved = true;
    if (attemptsMade === 0 && number % 100 < CASE.failure_percent) throw new Error("planned failure");
    if (CASE.handler_seconds) await timers.setTimeout(CASE.handler_seconds * 1000);
    else if (CASE.work === "await") await timers.setImmediate();
  }

  for (const name of QUEUES) {
    new Worker(name, handler, { connection, concurrency: CASE.concurrency, removeOnComplete: { count: 0 } });
  }
}

async function produce(manner, first, stop) {
  const payload = "x".repeat(CASE.payload_bytes);
  const defaultJobOptions = CASE.failure_percent ? { attempts: 2 } : {};
  const queues = QUEUES.map((name) => new Queue(name, { connection, defaultJobOptions }));
  await Promise.all(queues.map((queue) => queue.waitUntilReady()));
  const started = now();
  for (const [index, queue] of queues.entries()) {
    const bulk = [];
    for (let number = first + index; number < stop; number += queues.length) {
      if (manner === "trickle") await timers.setTimeout(10 + 30 * Math.random());
      const data = { number, sent: now(), payload };
      if (manner !== "many") await queue.add("job", data);
      else if (bulk.push({ name: "job", data }) === BULK) await queue.addBulk(bulk.splice(0));
    }
    if (bulk.length) await queue.addBulk(bulk);
  }
  console.log(String(now() - started));
  await Promise.all(queues.map((queue) => queue.close()));
}

const [command, first, stop] = process.argv.slice(2);
if (command === "work") work();
else produce(command, Number(first), Number(stop));
