"""A headless Chromium, which draws WebGL in software."""

import contextlib
import io
import os
import shutil
import time

import numpy as np
import PIL.Image
import pytest

_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


@contextlib.contextmanager
def open_page(url, width=320, height=280):
    """Yields the page, and the addresses that it asks for."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program and not os.environ.get("JAXENV_REQUIRE_BROWSER"):
        pytest.skip("no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_FLAGS)
        page, asked = browser.new_page(viewport={"width": width, "height": height}), []
        page.set_default_timeout(60_000)
        page.context.on("request", lambda request: asked.append(request.url))
        page.on("websocket", lambda socket: asked.append(socket.url))
        page.goto(url)
        page.add_style_tag(content=".mantine-Notifications-root {display: none}")
        yield page, asked
        browser.close()


def screenshot(page):
    return np.asarray(PIL.Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)


def eventually(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.05)
    return result
