// A job's report, in the order in which people ask.
import { deploymentSection, nnapiSection } from "./deployment.js";
import { detailsSection } from "./details.js";
import { h } from "./dom.js";
import { figures } from "./figures.js";
import { readLog } from "./log-search.js";
import { logSection } from "./log.js";
import { quantizationSection } from "./quantization.js";
import { verdict } from "./verdict.js";
import { section } from "./widgets.js";

/** `logText` is a promise. `downloads` and `graph` are sections that need a server. */
export function reportView(report, logText, { downloads, graph } = {}) {
  const log = logText.then(readLog);
  const sections = [
    report.after &&
      section("Before and after", figures(report.before, report.after, ["Before", "After"])),
    quantizationSection(report.quantization),
    nnapiSection(report.nnapi, log),
    deploymentSection(report.deployment),
    logSection(log, report.settings.knobs),
    graph,
    detailsSection(report),
  ].filter(Boolean);
  return h("div", verdict(report), downloads, contents(sections), sections);
}

function contents(sections) {
  const link = (target) => {
    const heading = target.querySelector("h2");
    const onclick = () => {
      target.scrollIntoView();
      heading.focus({ preventScroll: true });
    };
    return h("button", { type: "button", onclick }, heading.textContent);
  };
  return sections.length > 2 && h("nav.contents", { "aria-label": "Sections" }, sections.map(link));
}
