"""Opens every page of the built site in Chromium, on a phone's width and a laptop's. `make site` runs it."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from playwright.sync_api import Page, Route, sync_playwright

SITE = Path("_docs")
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
BROKEN_PICTURES = "[...document.images].filter(image => !image.naturalWidth).length"


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


def faults(page: Page, home: str) -> Iterator[str]:
    "Pages that overflow, lack a picture, raise an error, or ask another host for anything."
    found: list[str] = []

    def refuse(route: Route) -> None:
        found.append(f"asks for {route.request.url}")
        route.abort()

    page.route(lambda url: not url.startswith(home), refuse)
    page.on("pageerror", lambda error: found.append(f"raises {error.message}"))
    for path in sorted(SITE.rglob("*.html")):
        page.goto(home + (name := path.relative_to(SITE).as_posix()))
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            if page.evaluate(OVERFLOW) > 0:
                found.append(f"overflows at {width} pixels")
        if page.evaluate(BROKEN_PICTURES):
            found.append("lacks a picture")
        yield from (f"{name} {fault}" for fault in found)
        found.clear()


if __name__ == "__main__":
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        print("The site is built, but not checked: that needs Chromium on the PATH.")
        sys.exit()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=SITE))
    Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        sys.exit("\n".join(faults(page, f"http://127.0.0.1:{server.server_port}/")) or None)
