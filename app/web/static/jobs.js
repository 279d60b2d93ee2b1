// The live list of jobs.
import { fill, h } from "../report/dom.js";
import { bytes } from "../report/format.js";
import { choice } from "../report/widgets.js";
import { artifactOf, isOpen, jobPath, request, watch } from "./api.js";
import { STATUSES, duration, jobLink, labelLinks, reporting, showOutage, statusBadge, submitted } from "./job-parts.js";

const POLL_MILLISECONDS = 1500;
const FILTERS = ["status", "label", "model_sha256", "cursor"];
const HEADINGS = ["Model", "Status", "Result", "Submitted", "Took"];

export async function jobsView({ root, query, signal, setTitle }) {
  setTitle("Jobs");
  const picked = new Set(query.getAll("pick"));
  const rows = new Map();
  const [outage, problem, body, empty, pages] = [h("div"), h("div"), h("tbody"), h("div"), h("div.toolbar")];
  const compare = h("button", { onclick: () => (location.hash = `/compare/${[...picked].join("/")}`) });
  let polling;

  function pick(id, isPicked) {
    if (isPicked) picked.add(id);
    else picked.delete(id);
    compare.disabled = picked.size !== 2;
    compare.textContent = picked.size === 2 ? "Compare the two" : `Compare (${picked.size} of 2 chosen)`;
  }

  /** The controls stay as they are, and so does the focus. */
  function filter(changes) {
    for (const [name, value] of Object.entries({ cursor: null, ...changes })) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.replaceState(null, "", `#/jobs?${query}`);
    polling.abort();
  }

  function show({ jobs, next_cursor: next }) {
    const listed = new Set(jobs.map((job) => job.id));
    for (const [id, { element }] of rows) {
      if (listed.has(id)) continue;
      element.remove();
      rows.delete(id);
    }
    for (const [index, job] of jobs.entries()) {
      if (!rows.has(job.id)) {
        rows.set(job.id, row(job, picked.has(job.id), pick, problem));
        body.insertBefore(rows.get(job.id).element, body.children[index] ?? null);
      }
      rows.get(job.id).update(job);
    }
    const isFiltered = FILTERS.some((name) => query.has(name));
    if (empty.dataset.state !== `${jobs.length > 0} ${isFiltered}`) {
      empty.dataset.state = `${jobs.length > 0} ${isFiltered}`;
      const text = isFiltered ? "No job matches." : ["No jobs yet. ", h("a", { href: "#/" }, "Compile a model"), "."];
      fill(empty, !jobs.length && h("p.empty.muted", text));
    }
    newest.hidden = !query.has("cursor");
    older.hidden = !next;
    older.onclick = () => filter({ cursor: next });
  }

  const newest = h("button", { hidden: true, onclick: () => filter({}) }, "Newest");
  const older = h("button", { hidden: true }, "Older");
  const head = h("tr", h("th", { "aria-label": "Compare" }), HEADINGS.map((text) => h("th", text)), h("th", { "aria-label": "Actions" }));
  pick(null, false);
  fill(
    root,
    h("h1", "Jobs"),
    h("div.toolbar", filters(query, filter), compare),
    outage,
    problem,
    h("div.card", h("table.jobs", h("thead", head), body), empty),
    fill(pages, newest, older),
  );

  while (!signal.aborted) {
    polling = new AbortController();
    const stop = AbortSignal.any([signal, polling.signal]);
    const wanted = new URLSearchParams([["kind", "compile"], ...[...query].filter(([name]) => FILTERS.includes(name))]);
    const follow = async () => {
      for await (const page of watch(`/v1/jobs?${wanted}`, POLL_MILLISECONDS, stop, showOutage(outage))) show(page);
    };
    await follow().catch((error) => {
      if (!stop.aborted) throw error;
    });
  }
}

function filters(query, filter) {
  const statuses = [["", "All"], ...STATUSES.map((status) => [status, status[0].toUpperCase() + status.slice(1)])];
  const label = h("input", {
    type: "search",
    value: query.get("label"),
    placeholder: "Label, as commit=4f2a9c1",
    "aria-label": "Filter by label",
    pattern: "[A-Za-z0-9][A-Za-z0-9_.\\/\\-]{0,63}=.{0,255}",
    title: "NAME=VALUE",
    oninput: () => label.validity.valid && filter({ label: label.value }),
    onchange: () => label.reportValidity(),
  });
  const showAllModels = ({ target }) => {
    target.remove();
    filter({ model_sha256: null });
  };
  return [
    choice("Status", statuses, query.get("status") ?? "", (status) => filter({ status })),
    label,
    query.has("model_sha256") && h("button", { onclick: showAllModels, title: "Show all models" }, "One model only ✕"),
  ];
}

/** Only the cells that change are redrawn. */
function row(first, isPicked, pick, problem) {
  const onchange = ({ target }) => pick(first.id, target.checked);
  const box = h("input", { type: "checkbox", checked: isPicked, "aria-label": `Compare ${first.model.name}`, onchange });
  const cancel = h(
    "button.link",
    { onclick: reporting(problem, () => request(`${jobPath(first.id)}/cancel`, { method: "POST" })) },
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
    if (shown === (shown = `${job.status} ${job.stage}`)) return;
    fill(status, statusBadge(job), job.status === "running" && h("span.muted", " ", job.stage));
    fill(result, summary(job));
    fill(took, duration(job));
    cancel.hidden = !isOpen(job);
  }
  return { element, update };
}

function summary(job) {
  if (job.error) return h("code", { title: job.error.message }, job.error.code);
  const artifact = artifactOf(job, "model.tflite") ?? artifactOf(job, "nnapi.zip");
  const mode = job.settings.quantization?.mode ?? "none";
  return artifact && [`${bytes(job.model.size)} → ${bytes(artifact.size)}`, mode !== "none" && h("span.muted", ` ${mode}`)];
}
