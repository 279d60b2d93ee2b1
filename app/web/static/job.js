// One job: its progress while it runs, then its report.
import { fill, h } from "../report/dom.js";
import { bytes } from "../report/format.js";
import { reportView } from "../report/report.js";
import { banner, failure } from "../report/verdict.js";
import { artifactOf, isOpen, jobPath, reportOf, request, watch } from "./api.js";
import { downloads } from "./downloads.js";
import { graphSection } from "./graph.js";
import { inspectionOf, inspectionView } from "./inspection.js";
import {
  deleteJob,
  duration,
  recordHeading,
  reporting,
  showOutage,
  submitted,
} from "./job-parts.js";
import { stepCount } from "./step-count.js";

const POLL_MILLISECONDS = 600;
const STAGES = ["import", "optimize", "emit", "verify", "quantize", "chat", "report"];

export async function jobView({ root, ids: [id], signal, setTitle }) {
  const [head, outage, problem, body] = [
    h("div"),
    h("div"),
    h("div"),
    h("div", { "aria-live": "polite" }),
  ];
  const count = stepCount();
  fill(root, head, outage, problem, body);
  let job, status, stage;
  for await (job of watch(jobPath(id), POLL_MILLISECONDS, signal, showOutage(outage))) {
    if (job.status !== status) {
      setTitle(`${job.model.name}: ${job.status}`);
      fill(head, heading(job, problem));
    }
    if (!isOpen(job)) break;
    if (job.status !== status || job.stage !== stage) fill(body, progress(job, count.element));
    count.update(job.progress);
    ({ status, stage } = job);
  }
  body.removeAttribute("aria-live");
  fill(body, await outcome(job, signal));
}

function heading(job, problem) {
  const cancel = reporting(problem, () => request(`${jobPath(job.id)}/cancel`, { method: "POST" }));
  const erase = reporting(problem, async () => {
    if (await deleteJob(job)) location.hash = "/jobs";
  });
  const isInspection = job.kind === "inspect";
  const about = [isInspection && "inspection", bytes(job.model.size), submitted(job), duration(job)];
  if (job.attempts > 1) about.push(`attempt ${job.attempts}`);
  if (job.stage && !isOpen(job) && job.status !== "succeeded")
    about.push(`stopped in ${job.stage}`);
  if (job.sweep_id) about.push(h("a", { href: `#/sweeps/${job.sweep_id}` }, "part of a sweep"));
  const links = [
    h("a.button", { href: `#/jobs/${job.id}/rerun` }, isInspection ? "Compile…" : "Rerun…"),
    !isInspection &&
      h("a.button", { href: `#/jobs?model_sha256=${job.model.sha256}&pick=${job.id}` }, "Compare…"),
  ];
  return recordHeading(job, about, { cancel, erase, links });
}

function progress(job, count) {
  if (job.status === "queued")
    return banner(
      "busy",
      "Waiting for a worker",
      h("p", "The job goes on if you leave this page."),
    );
  const isQuantized =
    (job.settings.quantization?.mode ?? "none") !== "none" || job.stage === "quantize";
  const isSkipped = { quantize: !isQuantized, chat: job.stage !== "chat" };
  const stages = STAGES.filter((stage) => !isSkipped[stage]);
  const now = stages.indexOf(job.stage);
  const step = (stage, index) =>
    h(index < now ? "li.done" : "li", { "aria-current": index === now && "step" }, stage);
  return banner("busy", `Running: ${job.stage ?? "start"}`, h("ol.stages", stages.map(step)), count);
}

async function outcome(job, signal) {
  if (job.status === "cancelled") {
    return banner(
      "plain",
      "Cancelled",
      h("p", "It has no artifacts. A rerun uses the model that is already here."),
    );
  }
  if (job.kind === "inspect" && !job.error)
    return [inspectionView(await inspectionOf(job, signal)), downloads(job)];
  const report = await reportOf(job, signal);
  if (!report) return failure(job.error, null);
  const log = artifactOf(job, "passes.jsonl");
  const logText = log
    ? request(log.url, { signal }).then((response) => response.text())
    : Promise.resolve("");
  return reportView(report, logText, {
    downloads: downloads(job),
    graph: graphSection(job, report, signal),
  });
}
