"""A real Chromium, in which a script error, a CSP violation or a foreign request fails the test."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect, sync_playwright

from compiler_core import ops
from compiler_core.ir import DType, TensorType
from tests.helpers.nets import Net, write_module
from tests.helpers.servers import need_program

MARKUP = "</script><img src=x onerror=alert(1)><b>'\"&amp;"
_PATIENCE_MILLISECONDS = 120_000


@contextmanager
def chromium():
    program = need_program("chromium")
    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=program, args=[only_here, "--disable-gpu"]
        )
        context = browser.new_context(reduced_motion="reduce")  # Spinners cost CPU time.
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        context.new_page()  # It keeps the window open, which is slow to make anew.
        yield context


@contextmanager
def watched_page(browser):
    faults = []

    def on_console(message):
        # The page handles an error status, but Chromium logs it too.
        if message.type == "error" and "responded with a status" not in message.text:
            faults.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(f"requested {request.url}")

    with browser.new_page() as page:
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", on_request)
        yield page
    assert faults == []


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def write_showcase(folder):
    """A model and its samples. One ReLU fuses, one cannot, and NNAPI lacks the rounding."""
    net = Net()
    x = net.graph.add_input(f"image{MARKUP}", TensorType(DType.FLOAT32, (1, 6, 6, 3)))

    def layer(name, op, *inputs):
        value = net(op, *inputs)
        value.name = name + MARKUP
        return value

    x = layer("rounded", ops.Round(), x)
    x = layer("stem", ops.Conv2D(), x, net.weights(4, 3, 3, 3), net.weights(4))
    x = layer("fused_relu", ops.Relu(), x)
    shared = layer("shared", ops.Conv2D(), x, net.weights(4, 1, 1, 4), net.weights(4))
    x = layer("sum", ops.Add(), layer("lone_relu", ops.Relu(), shared), shared)
    images = net.random.uniform(-3, 3, (40, 6, 6, 3)).astype(np.float32)
    np.savez(folder / "samples.npz", **{f"image{MARKUP}": images})
    return write_module(net.module(x), folder / "showcase.tflite"), folder / "samples.npz"
