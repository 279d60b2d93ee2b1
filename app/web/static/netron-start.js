// Runs in Netron's frame. It starts the viewer without telemetry, and opens the file that the page sends.
window.exports = {};

window.addEventListener("message", async ({ origin, data: file }) => {
  if (origin !== location.origin || !(file instanceof File)) return;
  const [{ Host }, { View }] = await Promise.all([import("./browser.js"), import("./view.js")]);

  class QuietHost extends Host {
    async view(view) {
      this._view = view;
    }

    async start() {
      await this._open(file, [file]);
    }

    environment(name) {
      return name !== "packaged" && super.environment(name);
    }
  }

  await new View(new QuietHost()).start();
});
