// The live list of sweeps.
import { fill, h } from "../report/dom.js";
import { bytes } from "../report/format.js";
import { isOpen, watch } from "./api.js";
import { labelLinks, reporting, showOutage, statusBadge, submitted } from "./job-parts.js";
import { cancelSweep, deleteSweep } from "./sweep.js";

const POLL_MILLISECONDS = 2000;
const HEADINGS = ["Model", "Status", "Result", "Submitted"];

export async function sweepsView({ root, query, signal, setTitle }) {
  setTitle("Sweeps");
  const [outage, problem, list] = [h("div"), h("div"), h("div")];
  fill(root, h("h1", "Sweeps"), outage, problem, list);
  const wanted = new URLSearchParams([...query].filter(([name]) => name === "cursor"));
  const pages = watch(`/v1/sweeps?${wanted}`, POLL_MILLISECONDS, signal, showOutage(outage));
  let shown;
  for await (const { sweeps, next_cursor: cursor } of pages) {
    const state = JSON.stringify(sweeps.map((sweep) => [sweep.id, sweep.status, ended(sweep), sweep.best]));
    if (state === shown) continue;
    shown = state;
    fill(
      list,
      h("div.card", sweeps.length ? sweepTable(sweeps, problem) : noSweeps()),
      h(
        "div.toolbar",
        query.has("cursor") && h("a.button", { href: "#/sweeps" }, "Newest"),
        cursor && h("a.button", { href: `#/sweeps?${new URLSearchParams({ cursor })}` }, "Older"),
      ),
    );
  }
}

const noSweeps = () =>
  h(
    "p.empty.muted",
    "A sweep compiles a model in several ways, and compares them. ",
    h("a", { href: "#/" }, "Start one"),
  );

function sweepTable(sweeps, problem) {
  const head = h(
    "tr",
    HEADINGS.map((text) => h("th", text)),
    h("th", { "aria-label": "Actions" }),
  );
  const rows = sweeps.map((sweep) => row(sweep, problem));
  return h("table.jobs", h("thead", head), h("tbody", rows));
}

function row(sweep, problem) {
  const link = h("a", { href: `#/sweeps/${sweep.id}` }, h("bdi", sweep.model.name));
  const cancel = reporting(problem, () => cancelSweep(sweep));
  const erase = reporting(problem, async () => (await deleteSweep(sweep)) && element.remove());
  const [action, onclick] = isOpen(sweep) ? ["Cancel", cancel] : ["Delete", erase];
  const element = h(
    "tr",
    h("td.model", link, " ", labelLinks(sweep)),
    h("td", statusBadge(sweep)),
    h("td.result", result(sweep)),
    h("td.muted", submitted(sweep)),
    h("td.actions", h("button.link", { onclick }, action)),
  );
  return element;
}

const ended = ({ variants }) => variants.filter((variant) => !isOpen(variant)).length;

function result(sweep) {
  const { variants, best, error, model } = sweep;
  if (error) return h("code", { title: error.message }, error.code);
  if (isOpen(sweep)) return `${ended(sweep)} of ${variants.length} ended`;
  const winner = variants.find((variant) => variant.job_id === best);
  return winner && [`${bytes(model.size)} → ${bytes(winner.bytes)} `, h("span.muted", winner.name)];
}
