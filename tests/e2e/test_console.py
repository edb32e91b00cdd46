"""The console in Chromium, on a real gateway whose evaluator has scored simulated traffic."""

import json
import re
import socket
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, tab
from tests.support.gateway import ADMIN_TOKEN, CLIENT_KEY, serve
from tests.support.simulator import simulate, wait_until

OLD, GOOD, QUIET = "acme/steady", "borealis/able", "thrift/quiet"
HOSTILE = '</pre><script>document.title="ran"</script><img src=x onerror="alert(1)">'
BOOKS = {"json": {"books": [HOSTILE]}}
MODELS = {OLD: BOOKS, GOOD: BOOKS, QUIET: {"json": {"books": []}}}
WIDE = dict.fromkeys(["empty_margin_points", "failure_margin_points", "slow_margin_points"], 30)
ROUTES = {
    "books": {
        "primary": OLD,
        "answer": {"requires": "books"},
        "shadow": {"candidates": [GOOD, QUIET], "max_usd_per_day": 5},
        "gate": WIDE | {"slow_after_ms": 60_000},
        "rollout": {"steps_percent": [100]},
    },
    "unused/" + "long" * 30: {"primary": OLD, "split": {QUIET: 10}},
}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def upstream():
    with simulate(MODELS) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def gateway(browser, upstream, tmp_path_factory):
    def is_decided():
        # Each look runs the gate twice, on a core that the evaluator needs.
        time.sleep(0.3)
        headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
        overview = gateway.http.get(gateway.admin_url, headers=headers).text
        return "Pass</span>" in overview and "Failed</span>" in overview

    with serve(tmp_path_factory.mktemp("console"), upstream, ROUTES, flags=()) as gateway:
        for number in range(60):
            gateway.chat("books", f"{HOSTILE} about {number} pages long").raise_for_status()
        wait_until(is_decided, 60)
        yield gateway


@pytest.fixture(scope="module")
def page(browser, gateway):
    with tab(browser, base_url=gateway.admin_url) as page:
        page.clock.install()
        page.request.post("/sign-in", form={"token": ADMIN_TOKEN}, max_redirects=0)
        yield page


def served_by(gateway):
    return gateway.chat("books").headers["x-understudy-served-by"]


@contextmanager
def another_site(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_signing_in_by_keyboard_leads_to_the_page_asked_for(browser, gateway):
    assert ADMIN_TOKEN not in gateway.banner and "UNDERSTUDY_ADMIN_TOKEN" in gateway.banner
    with tab(browser) as page:
        page.goto(f"{gateway.admin_url}/route?route=books")
        for token, then in (("wrong", "not this gateway's token"), (ADMIN_TOKEN, "Healthy")):
            expect(page.get_by_label("Token")).to_be_focused()
            page.keyboard.type(f"{token}\n")
            expect(page.locator("main")).to_contain_text(then)
        expect(page.locator("h1")).to_have_text(f"books {OLD}")
        assert page.evaluate("document.cookie") == ""


def test_the_printed_link_signs_in_and_the_page_says_what_befalls_the_gateway(
    browser, upstream, tmp_path
):
    with tab(browser) as page:
        page.clock.install()
        with serve(tmp_path, upstream, {}, env={"UNDERSTUDY_ADMIN_TOKEN": ""}) as gateway:
            link, token = re.search(r"http://\S+#token=(\S+)", gateway.banner).group(0, 1)
            page.goto(link)
            expect(page.get_by_role("button", name="Live")).to_be_visible()
            expect(page.locator("main")).to_contain_text("Add your first route")
            assert token not in page.url + gateway.log_path.read_text()

            def says(text):
                wait_until(lambda: text in page.request.get(gateway.admin_url).text())

            gateway.chat(OLD)
            says("passed 1 request straight on")
            for _ in range(3):
                gateway.chat(OLD, headers={"authorization": "Bearer wrong"})
            says("3 of 4 requests to this gateway had a wrong client key")
            (tmp_path / "understudy.yaml").write_text("routes: {books: {primry: a/b}}")
            says("The policy file was refused")
            # A request whose body never comes keeps the drain open.
            with socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port)) as caller:
                head = f"authorization: Bearer {CLIENT_KEY}\r\ncontent-length: 9\r\n\r\n"
                caller.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}".encode())
                gateway.chat(OLD)
                gateway.process.terminate()
                says("This gateway is shutting down")
        page.clock.fast_forward(20_000)
        expect(page.get_by_role("alert")).to_contain_text("The gateway is not answering")


def test_stored_text_stays_text_on_the_page_and_in_the_export(page):
    page.goto("/")
    page.locator("#route-books").get_by_role("link", name=QUIET).click()
    pair = page.locator(".pair").first
    expect(pair.get_by_label("Request")).to_contain_text(HOSTILE)
    assert json.loads(pair.get_by_label("Current model").inner_text()) == BOOKS["json"]
    assert page.locator("main script, main img").count() == 0 and page.title() != "ran"

    with page.expect_download() as download:
        page.get_by_role("link", name="Export as cases").click()
    assert HOSTILE in json.loads(download.value.path().read_text().splitlines()[0])["input"]


def test_every_page_fits_a_phone_in_the_dark(page, request):
    usual = page.viewport_size
    request.addfinalizer(lambda: page.set_viewport_size(usual))
    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    paths = ["/", "/history", "/runs", "/rollback?route=books", "/nothing"]
    for route in ROUTES:
        paths += [
            f"/{it}?route={route}&candidate={QUIET}" for it in ("route", "candidate", "promote")
        ]
    for path in paths:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 20)")


def test_an_update_keeps_focus_scroll_and_the_point_being_read(page, gateway):
    page.goto("/route?route=books")
    chart = page.get_by_role("group", name="Requests over time")
    chart.focus()
    page.keyboard.press("Home")
    expect(chart.get_by_role("status")).to_contain_text("No data")
    # Not scrollY, which the browser changes to keep the chart still when text above it grows.
    place = chart.bounding_box()["y"]
    requests = page.locator("#chart-requests .legend strong")
    before = int(requests.inner_text())

    gateway.chat("books")
    wait_until(lambda: f"<strong>{before}</strong></li>" not in page.request.get(page.url).text())
    page.clock.fast_forward(3000)
    expect(requests).not_to_have_text(str(before))

    expect(chart).to_be_focused()
    expect(chart.get_by_role("status")).to_contain_text("No data")
    assert chart.bounding_box()["y"] == pytest.approx(place, abs=1) and page.evaluate("scrollY") > 0
    page.keyboard.press("End")
    expect(chart.get_by_role("status")).to_contain_text("so far")


def test_another_port_cannot_post_even_a_true_form(page, gateway, tmp_path):
    page.goto(f"/promote?route=books&candidate={GOOD}")
    form = page.locator("main form").evaluate("form => form.outerHTML")
    (tmp_path / "index.html").write_text(form.replace('="/', f'="{gateway.admin_url}/'))
    with another_site(tmp_path) as url:
        page.goto(url)
        with page.expect_response(re.compile("/promote")) as refused:
            page.get_by_role("button", name="Promote").click()
    # Not 401: the browser did send the cookie, since another port is the same site.
    assert refused.value.status == 403
    assert served_by(gateway) == OLD


def test_promoting_and_rolling_back_reach_the_workers_and_an_open_page(page, gateway):
    page.goto("/")
    page.get_by_role("link", name="See the evidence").click()
    page.get_by_role("link", name="Promote…").click()
    page.get_by_label("Reason").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator(".note[role=status]")).to_contain_text(f"from {OLD} to {GOOD}")
    wait_until(lambda: served_by(gateway) == GOOD)

    history = page.context.new_page()
    history.goto(f"{gateway.admin_url}/history")
    grounds = history.get_by_text("Gate: pass")
    grounds.press("Enter")

    page.get_by_role("link", name="Roll back…").click()
    page.get_by_role("button", name="Roll back").click()
    wait_until(lambda: served_by(gateway) == OLD)

    history.clock.fast_forward(3000)
    expect(history.locator("main")).to_contain_text("Rolled back by hand")
    expect(history.locator("details[open]")).to_contain_text("empty: pass")
    expect(grounds).to_be_focused()
    expect(history.get_by_text(HOSTILE)).to_be_visible()
