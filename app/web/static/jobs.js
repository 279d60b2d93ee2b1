// The live list of jobs.
import { fill, h } from "../report/dom.js";
import { choice } from "../report/widgets.js";
import { watch } from "./api.js";
import { STATUSES, showOutage } from "./job-parts.js";
import { jobRow } from "./job-row.js";

const POLL_MILLISECONDS = 1500;
const FILTERS = ["status", "label", "model_sha256", "cursor"];
const HEADINGS = ["Model", "Status", "Result", "Submitted", "Took"];

export async function jobsView({ root, query, signal, setTitle }) {
  setTitle("Jobs");
  const picked = new Set(query.getAll("pick"));
  const rows = new Map();
  const [outage, problem, body] = [h("div"), h("div"), h("tbody")];
  const noMatch = h("p.empty.muted", { hidden: true }, "No job matches.");
  const noJobs = h(
    "p.empty.muted",
    { hidden: true },
    "No jobs yet. ",
    h("a", { href: "#/" }, "Compile a model"),
  );
  const compare = h("button", {
    onclick: () => (location.hash = `/compare/${[...picked].join("/")}`),
  });
  let polling;

  function pick(id, isPicked) {
    if (isPicked) picked.add(id);
    else picked.delete(id);
    showPicked();
  }

  function showPicked() {
    compare.disabled = picked.size !== 2;
    compare.textContent =
      picked.size === 2 ? "Compare the two" : `Compare (${picked.size} of 2 chosen)`;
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
        rows.set(job.id, jobRow(job, picked.has(job.id), pick, problem));
        body.insertBefore(rows.get(job.id).element, body.children[index] ?? null);
      }
      rows.get(job.id).update(job);
    }
    const isFiltered = FILTERS.some((name) => query.has(name));
    noMatch.hidden = jobs.length > 0 || !isFiltered;
    noJobs.hidden = jobs.length > 0 || isFiltered;
    newest.hidden = !query.has("cursor");
    older.hidden = !next;
    older.onclick = () => filter({ cursor: next });
  }

  const newest = h("button", { hidden: true, onclick: () => filter({}) }, "Newest");
  const older = h("button", { hidden: true }, "Older");
  const head = h(
    "tr",
    h("th", { "aria-label": "Compare" }),
    HEADINGS.map((text) => h("th", text)),
    h("th", { "aria-label": "Actions" }),
  );
  showPicked();
  fill(
    root,
    h("h1", "Jobs"),
    h("div.toolbar", filters(query, filter), compare),
    outage,
    problem,
    h("div.card", h("table.jobs", h("thead", head), body), noMatch, noJobs),
    h("div.toolbar", newest, older),
  );

  while (!signal.aborted) {
    polling = new AbortController();
    const stop = AbortSignal.any([signal, polling.signal]);
    const wanted = new URLSearchParams([
      ["kind", "compile"],
      ...[...query].filter(([name]) => FILTERS.includes(name)),
    ]);
    const follow = async () => {
      for await (const page of watch(
        `/v1/jobs?${wanted}`,
        POLL_MILLISECONDS,
        stop,
        showOutage(outage),
      ))
        show(page);
    };
    await follow().catch((error) => {
      if (!stop.aborted) throw error;
    });
  }
}

function filters(query, filter) {
  const statuses = [
    ["", "All"],
    ...STATUSES.map((status) => [status, status[0].toUpperCase() + status.slice(1)]),
  ];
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
    query.has("model_sha256") &&
      h("button", { onclick: showAllModels, title: "Show all models" }, "One model only ✕"),
  ];
}
