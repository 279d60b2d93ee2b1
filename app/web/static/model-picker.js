// Takes the model, uploads it once as an inspection, and shows what is in it.
import { fill, h } from "../report/dom.js";
import { bytes, percent, plural } from "../report/format.js";
import { interfaceTables } from "../report/interface.js";
import { notice } from "../report/widgets.js";
import { artifactOf, isOpen, jobPath, json, post, request, watch } from "./api.js";
import { reporting, showOutage } from "./job-parts.js";

const POLL_MILLISECONDS = 400;

export function uploadProgress(place) {
  const [meter, figure] = [h("progress", { "aria-label": "Upload" }), h("span.muted", "Uploading")];
  fill(place, h("div.upload", meter, figure));
  return (share) => {
    meter.value = share;
    figure.textContent = `Uploading: ${percent(share)}`;
  };
}

export function checkSize(file, me) {
  if (file.size <= me.max_upload_bytes) return;
  throw new Error(
    `${file.name} has ${bytes(file.size)}, and this server takes up to ${bytes(me.max_upload_bytes)}. ` +
      "Its operator can raise `GRAPHKILN_MAX_UPLOAD_BYTES`.",
  );
}

/** `earlier` is a job whose model to start with. `model()` is `{name, id}`; the id comes with the upload's end. */
export function modelPicker({ earlier, me, signal, onChange, onInspected }) {
  let model, attempt, inspectionId;
  const [prompt, findings] = [h("span"), h("div", { "aria-live": "polite" })];

  /** The inspection holds the upload. Left behind, it would keep a model that no listed job uses. */
  function release() {
    attempt?.abort();
    if (inspectionId)
      request(jobPath(inspectionId), { method: "DELETE", keepalive: true }).catch(() => {});
    inspectionId = null;
  }

  function choose({ name, size }, fields) {
    release();
    const stop = (attempt = new AbortController()).signal;
    model = { name, id: fields.model_id };
    fill(
      prompt,
      h("strong", h("bdi", name)),
      h("span.muted", `${bytes(size)}. Drop or choose another to replace it.`),
    );
    zone.classList.add("filled");
    onChange();
    return reporting(findings, async () => {
      if (fields.model) checkSize(fields.model, me);
      const onProgress = fields.model && uploadProgress(findings);
      inspectionId = (await post("/v1/inspections", fields, { signal: stop, onProgress })).id;
      model.id ??= inspectionId;
      onChange();
      const inspection = await inspect(inspectionId, findings, stop);
      fill(findings, describe(inspection));
      onInspected(inspection);
    })();
  }

  function ondrop({ dataTransfer: { files, items } }) {
    zone.classList.remove("over");
    if (files.length > 1 || items[0]?.webkitGetAsEntry()?.isDirectory) {
      fill(
        findings,
        notice("Drop one file. Pack a folder, or a model of several files, as zip or tar.", "bad"),
      );
    } else if (files.length) {
      choose(files[0], { model: files[0] });
    }
  }

  function onchange() {
    const [file] = input.files;
    input.value = ""; // So that the same file can be chosen again after a failure.
    if (file) choose(file, { model: file });
  }

  const input = h("input", { type: "file", "aria-label": "Model", onchange });
  const zone = h(
    "label.drop",
    {
      ondrop,
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
    },
    input,
    fill(
      prompt,
      h("strong", "Drop a model here, or choose a file"),
      h("span.muted", "PyTorch .pt2, Keras, ONNX, TFLite, GraphDef, or a SavedModel as zip or tar"),
    ),
  );
  signal.addEventListener("abort", release);
  addEventListener("pagehide", ({ persisted }) => persisted || release(), { signal });
  if (earlier) queueMicrotask(() => choose(earlier.model, { model_id: earlier.id }));
  return { element: [zone, findings], model: () => model };
}

async function inspect(id, place, signal) {
  const outage = h("div");
  fill(place, h("p.muted", "Reading the model… You need not wait for this."), outage);
  for await (const job of watch(jobPath(id), POLL_MILLISECONDS, signal, showOutage(outage))) {
    if (isOpen(job)) continue;
    if (job.status !== "succeeded")
      throw new Error(job.error?.message ?? "The inspection was cancelled.");
    return json(artifactOf(job, "inspection.json").url, { signal });
  }
}

function describe({ format, signatures, operators, dropped_signatures: dropped, error }) {
  const total = Object.values(operators).reduce((sum, count) => sum + count, 0);
  return [
    error && notice(`It does not import as it is. ${error.message}`),
    Object.entries(dropped).map(([key, reason]) =>
      notice(`The signature '${key}' does not convert. ${reason}`),
    ),
    h(
      "div.card",
      h("p.muted", h("code", format), `, ${plural(total, "operator")}`),
      interfaceTables(signatures),
    ),
  ];
}
