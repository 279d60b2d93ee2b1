// A model's inputs and outputs.
import { h } from "./dom.js";
import { shape } from "./format.js";
import { named, table } from "./widgets.js";

export function interfaceTables(signatures) {
  return signatures.map(({ signature, inputs, outputs }) => [
    signatures.length > 1 && h("h3", "Signature ", named(signature)),
    table(
      ["", "Name", "Type", "Shape"],
      [
        ...inputs.map((tensor) => ["Input", tensor]),
        ...outputs.map((tensor) => ["Output", tensor]),
      ],
      cells,
    ),
  ]);
}

function cells([side, { name, dtype, shape: sizes, scales, zero_points: zeros }]) {
  const scale = scales?.length === 1 && `scale ${scales[0].toPrecision(4)}, zero point ${zeros[0]}`;
  return [
    h("span.muted", side),
    named(name),
    [h("code", dtype ?? "?"), scale && h("div.muted", scale)],
    h("code", shape(sizes)),
  ];
}
