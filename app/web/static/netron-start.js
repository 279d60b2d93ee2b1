// Runs in Netron's frame: starts it without telemetry, and opens the file that the page sends.
window.exports = {};

window.addEventListener("message", async ({ origin, data: file }) => {
  if (origin !== location.origin || !(file instanceof File)) return;
  const [{ Host }, { View }] = await Promise.all([import("./browser.js"), import("./view.js")]);

  class QuietHost extends Host {
    async view(view) {
      this._view = view;
    }

    async start() {
      const files = (await savedModelFiles(file)) ?? [file];
      await this._open(files[0], files);
    }

    environment(name) {
      return name !== "packaged" && super.environment(name);
    }
  }

  await new View(new QuietHost()).start();
});

/** Netron takes a packed SavedModel for several models, so it gets the files, the graph first. */
async function savedModelFiles(file) {
  const [zip, tar] = await Promise.all([import("./zip.js"), import("./tar.js")]);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const [content] = zip.Archive.open(bytes, "gzip")?.entries.values() ?? [bytes];
  const entries = [
    ...((zip.Archive.open(content, "zip") ?? tar.Archive.open(content))?.entries ?? []),
  ];
  const graph = entries.find(([path]) => /(^|\/)saved_model\.pb(txt)?$/.test(path));
  if (!graph) return null;
  const folder = graph[0].slice(0, graph[0].lastIndexOf("/") + 1);
  const variables = entries.filter(([path]) => path.startsWith(`${folder}variables/`));
  return [graph, ...variables].map(
    ([path, stream]) => new File([stream.peek()], path.slice(folder.length)),
  );
}
