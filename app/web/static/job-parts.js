// What several views say about a job.
import { fill, h } from "../report/dom.js";
import { seconds } from "../report/format.js";
import { badge, notice } from "../report/widgets.js";
import { isOpen, jobPath, request } from "./api.js";

const TONES = {
  queued: "plain",
  running: "busy",
  succeeded: "good",
  failed: "bad",
  cancelled: "plain",
};

export const STATUSES = Object.keys(TONES);
export const statusBadge = (job) => badge(job.status, TONES[job.status]);
export const jobLink = (job) => h("a", { href: `#/jobs/${job.id}` }, h("bdi", job.model.name));

export function submitted(job) {
  const time = new Date(job.created_at).toLocaleString([], {
    dateStyle: "medium",
    timeStyle: "short",
  });
  return h("time", { datetime: job.created_at }, time);
}

export function duration(job) {
  if (job.cached) return "from the cache";
  if (!job.started_at || !job.finished_at) return null;
  return seconds((new Date(job.finished_at) - new Date(job.started_at)) / 1000);
}

export function labelLinks(job) {
  return Object.entries(job.labels).map(([name, value]) => {
    const label = `${name}=${value}`;
    return h("a.badge.plain.label", { href: `#/jobs?${new URLSearchParams({ label })}` }, label);
  });
}

/** The top of a job's or a sweep's view. */
export function recordHeading(record, facts, { cancel, erase, links }) {
  const [action, onclick] = isOpen(record) ? ["Cancel", cancel] : ["Delete", erase];
  return h(
    "div.spread.job-head",
    h(
      "div",
      h("h1", h("bdi", record.model.name)),
      h(
        "div.toolbar.muted",
        statusBadge(record),
        facts.filter(Boolean).map((fact) => h("span.fact", fact)),
        labelLinks(record),
      ),
    ),
    h("div.toolbar", links, h("button", { onclick }, action)),
  );
}

/** Asks first, and says whether the job is gone. */
export async function deleteJob(job) {
  if (!confirm(`Delete this job of ${job.model.name}, and its artifacts?`)) return false;
  await request(jobPath(job.id), { method: "DELETE" });
  return true;
}

/** An event handler that shows its failure in `place`. */
export function reporting(place, action) {
  return async (event) => {
    fill(place);
    try {
      await action(event);
    } catch (error) {
      if (error.name !== "AbortError") fill(place, notice(error.message, "bad"));
    }
  };
}

export function showOutage(place) {
  return (error) => fill(place, error && notice(`${error.message} Trying again…`));
}
