// One event of the pass log, drawn.
import { h, prose } from "./dom.js";
import { badge, named, paged } from "./widgets.js";

const NODES_SHOWN = 6;

export function logEntry(entry) {
  const heading = (label, tone) =>
    h("div.heading", badge(label, tone), h("code", entry.pass), h("span.muted", entry.phase));
  if (entry.kind === "rewrote") {
    const arrow = h("span.arrow", { role: "img", "aria-label": "became" }, "→");
    const sides = [side(entry.before, "gone"), arrow, side(entry.after, "new")];
    return h("li.entry", heading("rewrote", "good"), h("div.rewrite", sides));
  }
  const isPlaced = entry.kind === "placed";
  const why = isPlaced ? `It runs in NNAPI, in subnet ${entry.subnet}.` : prose(entry.reason);
  return h(
    "li.entry",
    isPlaced ? heading("placed", "plain") : heading("declined", "warn"),
    h("div.rewrite", node(entry.node, entry.kind), h("span.arrow"), h("p.reason", why)),
  );
}

function side(nodes, fate) {
  if (!nodes.length) return h("div.node.nothing", fate === "new" ? "no operator left" : "nothing");
  const list = h("div.nodes");
  return h(
    "div",
    list,
    paged(list, nodes, (each) => node(each, fate), NODES_SHOWN),
  );
}

function node({ op, name, attributes = {}, inputs, outputs }, fate) {
  const settings = Object.entries(attributes).map(([key, value]) => `${key}=${value}`);
  return h(
    `div.node.${fate}`,
    h("div", h("strong", op), " ", named(name)),
    settings.length > 0 && h("div.detail", settings.join("  ")),
    inputs && h("div.detail.muted", `${inputs.join(", ")} → ${outputs.join(", ")}`),
  );
}
