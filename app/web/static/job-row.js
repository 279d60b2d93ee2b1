// One job in the list.
import { fill, h } from "../report/dom.js";
import { bytes } from "../report/format.js";
import { artifactOf, isOpen, jobPath, request } from "./api.js";
import { duration, jobLink, labelLinks, reporting, statusBadge, submitted } from "./job-parts.js";

/** Only the cells that change are redrawn. */
export function jobRow(first, isPicked, pick, problem) {
  const onchange = ({ target }) => pick(first.id, target.checked);
  const box = h("input", {
    type: "checkbox",
    checked: isPicked,
    "aria-label": `Compare ${first.model.name}`,
    onchange,
  });
  const cancel = h(
    "button.link",
    {
      onclick: reporting(problem, () => request(`${jobPath(first.id)}/cancel`, { method: "POST" })),
    },
    "Cancel",
  );
  const [status, result, took] = [h("td"), h("td"), h("td.muted")];
  const element = h(
    "tr",
    h("td", box),
    h("td.model", jobLink(first), " ", labelLinks(first)),
    status,
    result,
    h("td.muted", submitted(first)),
    took,
    h("td.actions", cancel, h("a", { href: `#/jobs/${first.id}/rerun` }, "Rerun")),
  );
  let shown;
  function update(job) {
    const state = `${job.status} ${job.stage}`;
    if (state === shown) return;
    shown = state;
    fill(status, statusBadge(job), job.status === "running" && h("span.muted", " ", job.stage));
    fill(result, summary(job));
    fill(took, duration(job));
    cancel.hidden = !isOpen(job);
  }
  return { element, update };
}

function summary(job) {
  if (job.error) return h("code", { title: job.error.message }, job.error.code);
  const artifact = ["model.tflite", "nnapi.zip", "model_c.zip"]
    .map((name) => artifactOf(job, name))
    .find(Boolean);
  const mode = job.settings.quantization?.mode ?? "none";
  return (
    artifact && [
      `${bytes(job.model.size)} → ${bytes(artifact.size)}`,
      mode !== "none" && h("span.muted", ` ${mode}`),
    ]
  );
}
