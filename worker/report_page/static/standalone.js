// The script of report.html, which holds the report and the log, compressed.
import { reportView } from "./report.js";
import { notice } from "./widgets.js";

async function unpack(id) {
  const binary = atob(document.getElementById(id).textContent);
  const packed = new Blob([Uint8Array.from(binary, (character) => character.charCodeAt(0))]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

const pending = document.getElementById("pending");
pending.textContent = "Reading the report…";
unpack("report-data")
  .then((text) => reportView(JSON.parse(text), unpack("log-data")))
  .catch((error) => notice(`The report cannot be read: ${error.message}`, "bad"))
  .then((view) => pending.replaceWith(view));
