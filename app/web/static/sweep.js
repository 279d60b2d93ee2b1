// One sweep: its variants as they end, and then the best of them.
import { fill, h, prose } from "../report/dom.js";
import { bytes, count, decibels, milliseconds, percent } from "../report/format.js";
import { banner } from "../report/verdict.js";
import { badge, section, table } from "../report/widgets.js";
import { isOpen, jobPath, json, request, watch } from "./api.js";
import { downloads } from "./downloads.js";
import { recordHeading, reporting, showOutage, statusBadge, submitted } from "./job-parts.js";
import { sweepPlots } from "./sweep-plot.js";

const POLL_MILLISECONDS = 1000;

export async function sweepView({ root, ids: [id], signal, setTitle }) {
  const [head, outage, problem, rows, plots] = Array.from({ length: 5 }, () => h("div"));
  const verdict = h("div", { "aria-live": "polite" });
  const files = h("div");
  fill(root, head, outage, problem, verdict, files, rows, plots);
  const redraw = redrawing();
  let sweep;
  for await (sweep of watch(`/v1/sweeps/${id}`, POLL_MILLISECONDS, signal, showOutage(outage))) {
    const ended = sweep.variants.filter((variant) => !isOpen(variant));
    setTitle(`Sweep of ${sweep.model.name}: ${sweep.status}`);
    redraw(head, sweep.status, () => heading(sweep, problem));
    redraw(verdict, [sweep.status, ended.length], () => outcome(sweep, ended.length));
    redraw(rows, sweep, () => variantTable(sweep));
    redraw(plots, [ended, sweep.best], () => sweepPlots(sweep));
    if (!isOpen(sweep)) break;
  }
  if (sweep.best) fill(files, downloads(await json(jobPath(sweep.best), { signal })));
}

/** Fills a place only if what it shows has changed, so that it keeps the focus. */
function redrawing() {
  const shown = new Map();
  return (place, facts, draw) => {
    const state = JSON.stringify(facts);
    if (shown.get(place) !== state) fill(place, draw());
    shown.set(place, state);
  };
}

export const cancelSweep = ({ id }) => request(`/v1/sweeps/${id}/cancel`, { method: "POST" });

/** Asks first, and says whether the sweep is gone. */
export async function deleteSweep({ id, model }) {
  const question = `Delete this sweep of ${model.name}, with all its jobs and their artifacts?`;
  if (!confirm(question)) return false;
  await request(`/v1/sweeps/${id}`, { method: "DELETE" });
  return true;
}

function heading(sweep, problem) {
  const cancel = reporting(problem, () => cancelSweep(sweep));
  const erase = reporting(problem, async () => {
    if (await deleteSweep(sweep)) location.hash = "/sweeps";
  });
  const about = ["sweep", bytes(sweep.model.size), submitted(sweep)];
  return recordHeading(sweep, about, { cancel, erase });
}

function outcome(sweep, ended) {
  if (isOpen(sweep)) {
    const headline = `${ended} of ${sweep.variants.length} variants have ended`;
    return banner("busy", headline, h("p", "The sweep goes on if you leave this page."));
  }
  if (sweep.status === "cancelled")
    return banner("plain", "Cancelled", h("p", "Variants that had ended keep their artifacts."));
  const best = sweep.variants.find((variant) => variant.job_id === sweep.best);
  if (!sweep.variants.some((variant) => variant.status === "succeeded"))
    return banner("bad", "No variant succeeded", h("p", "The table says why."));
  if (!best) return banner("bad", "Incomplete", h("p", prose(sweep.error.message)));
  const merit = sweep.objective === "speed" && best.latency_ms != null ? "fastest" : "smallest";
  const interrupted = sweep.variants.filter((variant) => variant.interrupted).length;
  const caveat =
    interrupted > 0
      ? `But ${interrupted} of the ${sweep.variants.length} variants did not run to the end, ` +
        "so a better one may be missing. "
      : "";
  return banner(
    interrupted > 0 ? "plain" : "good",
    `Best: ${best.name}`,
    h(
      "p",
      `It is the ${merit} that meets the floors and gates. ${caveat}`,
      jobLink(best, "See its report"),
    ),
  );
}

const jobLink = (variant, text) => h("a", { href: `#/jobs/${variant.job_id}` }, text);

function variantTable({ variants, best }) {
  const figures = [
    ["#Size", "bytes", bytes],
    ["#Latency", "latency_ms", milliseconds],
    ["#Agreement", "top1_agreement", percent, "exact"],
    ["#Signal to noise", "snr_db", decibels, "exact"],
    ["#KL divergence", "kl_divergence", (value) => value?.toFixed(3) ?? "–", "exact"],
  ].filter(([, key]) => variants.some((variant) => variant[key] != null));
  const isExact = (variant) =>
    variant.status === "succeeded" &&
    [variant.top1_agreement, variant.snr_db, variant.kl_divergence].every((x) => x == null);
  const cells = (variant) => [
    jobLink(variant, variant.name),
    standing(variant, best, variants),
    ...figures.map(([, key, format, exact]) =>
      exact && isExact(variant) ? h("span.muted", exact) : format(variant[key]),
    ),
  ];
  const headings = ["Variant", "Outcome", ...figures.map(([text]) => text)];
  const failed = variants.filter((variant) => variant.error);
  const reasons = [...new Set(failed.map(({ error }) => error.message))].map((message) => {
    const names = failed.filter(({ error }) => error.message === message).map(({ name }) => name);
    return h("p.sweep-reason", h("strong", names.join("; ")), ": ", prose(message));
  });
  return section(
    "Variants",
    h("div.card.variants", table(headings, variants, cells, variants.length), reasons),
  );
}

function standing(variant, best, variants) {
  const { status, stage, progress, error } = variant;
  if (variant.job_id === best) return badge("best", "good");
  if (variant.pareto) return badge("Pareto front", "busy");
  const first = variants.find((other) => other.job_id === variant.same_as);
  if (first) return h("span.muted", `the same file as ${first.name}`);
  if (status === "succeeded") return h("span.muted", "beaten by another");
  if (error) return variant.applies ? badge(error.code, "bad") : badge("does not apply");
  const steps = progress && `, ${progress.what}: ${count(progress.done)} of ${count(progress.total)}`;
  return [statusBadge(variant), status === "running" && h("span.muted", " ", stage, steps)];
}
