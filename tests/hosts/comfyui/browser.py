"""ComfyUI's real front end, in Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PAGE_TIMEOUT_MS = 120_000
# Disable the tutorial and the canvas overlays.
SETTINGS = {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False, "Comfy.Graph.CanvasInfo": False}


@contextmanager
def open_frontend(server):
    """Yield a page with the front end of `server` fully loaded."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    server.request("/settings", SETTINGS)
    with sync_playwright() as playwright:
        # Block the front end's requests to external hosts.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[only_loopback, "--no-proxy-server", "--disable-gpu"]
        )
        page = browser.new_page(viewport={"width": 1500, "height": 860})
        page.set_default_timeout(PAGE_TIMEOUT_MS)
        page.add_init_script("localStorage.vueNodesBannerDismissed = true")
        page.goto(server.url)
        page.wait_for_function("window.app?.extensionManager?.workflow?.activeWorkflow")
        yield page
        browser.close()
