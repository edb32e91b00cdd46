"""Who gets in, and which forms are obeyed."""

import random
import time
from types import SimpleNamespace

from tests.support.gateway import ADMIN_TOKEN, READ_TOKEN
from tests.support.trials import NEW, OLD
from understudy.gateway.console.access import SESSION_COOKIE, SESSION_S, Token, WrongGuesses
from understudy.gateway.console.handlers import PAGES

CHANGES = ("/promote", "/rollback", "/avoid", "/vote")
FORCE = {"force": "yes", "reason": "an outage"}


def test_a_stranger_gets_only_the_sign_in_page(site):
    stranger = site.stranger()
    for headers in ({}, {"cookie": f"{SESSION_COOKIE}={ADMIN_TOKEN}"}):
        paths = [*PAGES, "/static/console.css", "/no-such-page"]
        replies = [stranger.get(f"{path}?route=books", headers=headers) for path in paths]
        replies += [stranger.post(path, headers=headers) for path in CHANGES]
        for reply in replies:
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
            assert OLD not in reply.text


def test_the_cookie_works_on_replicas_and_does_not_hold_the_token(site):
    signed_in = site.stranger().post("/sign-in", data={"token": f" {ADMIN_TOKEN}\n"})
    [cookie] = [it for it in signed_in.headers.get_list("set-cookie") if SESSION_COOKIE in it]
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert ADMIN_TOKEN not in cookie and "Secure" not in cookie

    headers = {"cookie": cookie.partition(";")[0]}
    assert site.replica().get("/", headers=headers).status_code == 200
    assert site.replica("a new token").get("/", headers=headers).status_code == 401


def test_behind_https_the_cookie_is_secure(site):
    # The proxy has also rewritten Host.
    headers = {"origin": "https://console.example", "sec-fetch-site": "same-origin"}
    reply = site.stranger().post("/sign-in", data={"token": ADMIN_TOKEN}, headers=headers)
    assert "Secure" in reply.headers["set-cookie"]


def test_a_wrong_token_gets_no_cookie(site):
    for token in ("", "wrong", ADMIN_TOKEN[:-1], "né 日本\0"):
        reply = site.stranger().post("/sign-in", data={"token": token})
        assert reply.status_code == 401 and "set-cookie" not in reply.headers


def test_a_bearer_token_needs_no_cookie(site):
    reply = site.stranger().get("/", headers={"authorization": f"Bearer {ADMIN_TOKEN}"})
    assert OLD in reply.text


def test_signing_in_leads_only_to_our_own_pages(site):
    def lands_on(wanted):
        form = {"token": ADMIN_TOKEN, "next": wanted}
        return site.http.post("/sign-in", data=form).headers["location"]

    assert lands_on("/route?route=books") == "/route?route=books"
    for elsewhere in ("//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "/\nx"):
        assert lands_on(elsewhere) == "/"


def test_signing_out(site):
    assert site.http.post("/sign-out", headers={"sec-fetch-site": "same-site"}).status_code == 403
    site.http.post("/sign-out")
    assert site.http.get("/").status_code == 401


def test_a_session_ends_and_cannot_be_edited():
    access, draw = Token("a token", may_change=True), random.Random(1)
    session = access.new_session("00ff", now=1000)
    assert access.is_session(session, now=1000 + SESSION_S - 1)
    assert not access.is_session(session, now=1000 + SESSION_S)
    for position in range(len(session)):
        other = draw.choice([each for each in "09af.é٣" if each != session[position]])
        assert not access.is_session(session[:position] + other + session[position + 1 :], 1000)


def test_a_change_needs_this_sessions_form_and_our_own_origin(site):
    form = site.form("/promote", route="books", candidate=NEW) | FORCE
    other = site.stranger()
    other.post("/sign-in", data={"token": ADMIN_TOKEN})
    another_session = site.form("/promote", other, route="books", candidate=NEW)["_csrf_token"]
    bearer = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    forged = [
        site.http.post("/promote", data=form | {"_csrf_token": ""}),
        site.http.post("/promote", data=form | {"_csrf_token": another_session}),
        site.http.post("/promote", data=form, headers={"origin": "null"}),
        site.http.post("/promote", data=form, headers={"origin": "http://testserver.local:81"}),
        site.http.post("/promote", data=form, headers={"sec-fetch-site": "same-site"}),
        site.stranger().post("/promote", data=form | {"_csrf_token": ""}, headers=bearer),
    ]
    assert [reply.status_code for reply in forged] == [403] * len(forged)
    assert site.http.get("/promote", params=form).status_code == 200
    assert site.kinds == ["adopted"]

    ours = {"origin": "http://testserver.local"}
    assert site.http.post("/promote", data=form, headers=ours).status_code == 303
    assert site.kinds == ["adopted", "forced"]


def test_a_huge_form_is_refused_unread(site):
    assert site.stranger().post("/sign-in", data={"token": "x" * 100_000}).status_code == 413


def test_no_page_may_be_framed_cached_or_given_a_script(site):
    for reply in (site.http.get("/"), site.http.get("/nothing"), site.stranger().get("/")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["cache-control"] == "no-store"


def test_files_redirects_and_errors_carry_the_same_headers(site):
    form = site.form("/promote", route="books", candidate=NEW)
    replies = {
        200: site.http.get("/static/console.css"),
        303: site.stranger().post("/sign-in", data={"token": ADMIN_TOKEN}),
        400: site.http.post("/rollback", data=form | {"route": ["books", "twice"]}),
        403: site.http.post("/rollback", data={"_csrf_token": "é" * 128}),
        413: site.http.post("/rollback", data=form | {"reason": "x" * 100_000}),
    }
    for status, reply in replies.items():
        assert (reply.status_code, reply.headers["x-content-type-options"]) == (status, "nosniff")
        assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert replies[200].headers["cache-control"] == "max-age=3600, private"


def test_a_path_that_is_no_static_file_is_not_found(site):
    for name in ("", "vendor", "%2e%2e/access.py", "live.js/x", "%00", "x" * 300):
        assert "The console has no such page" in site.text(f"/static/{name}", 404)
        stranger = site.stranger().get(f"/static/{name}")
        assert stranger.status_code == 401 and "set-cookie" not in stranger.headers


def test_a_form_works_on_another_replica(site):
    form, replica = site.form("/promote", route="books", candidate=NEW) | FORCE, site.replica()
    replica.cookies = site.http.cookies
    assert replica.post("/promote", data=form).status_code == 303


def test_a_script_posts_a_form_with_its_token(site):
    script = site.stranger()
    script.headers["authorization"] = f"Bearer {ADMIN_TOKEN}"
    form = site.form("/promote", script, route="books", candidate=NEW) | FORCE
    assert script.cookies["understudy_csrf"] == form["_csrf_token"]
    assert script.post("/promote", data=form).status_code == 303


def test_the_read_token_sees_everything_and_changes_nothing(site):
    form = site.form("/promote", route="books", candidate=NEW) | FORCE
    site.http.post("/sign-in", data={"token": READ_TOKEN})
    page = site.text("/candidate", route="books", candidate=NEW)
    assert "Read only" in page and "Promote" not in page

    [session] = site.http.cookies.values()
    form["_csrf_token"] = Token(READ_TOKEN, may_change=False).sign(b"form", session)
    for path in CHANGES:
        assert "can only read" in site.text(path, 403, route="books")
        assert site.http.post(path, data=form).status_code == 403
    assert site.kinds == ["adopted"]


def test_wrong_tokens_make_an_address_wait_but_end_no_session(site, monkeypatch):
    stopped_clock = SimpleNamespace(time=time.time, monotonic=lambda: 0)
    monkeypatch.setattr("understudy.gateway.console.access.time", stopped_clock)
    stranger = site.stranger()
    wrong = [stranger.post("/sign-in", data={"token": "wrong"}) for _ in range(3)]
    wrong += [stranger.get("/", headers={"authorization": "Bearer wrong"}) for _ in range(2)]
    assert [reply.status_code for reply in wrong] == [401] * 5

    right = stranger.post("/sign-in", data={"token": ADMIN_TOKEN})
    assert right.status_code == 429 and "retry-after" in right.headers
    assert stranger.get("/", headers={"authorization": f"Bearer {ADMIN_TOKEN}"}).status_code == 429
    stranger.cookies = site.http.cookies
    assert stranger.get("/").status_code == 200


def test_the_wait_doubles_to_a_minute_and_is_forgiven():
    guesses, now, waits = WrongGuesses(), 0, []
    for number in range(12):
        guesses.add(f"2001:db8::{number}", now)
        waits.append(guesses.wait_s("2001:db8::ffff", now))
        now += waits[-1]
    assert waits == [0, 0, 0, 0, 2, 4, 8, 16, 32, 60, 60, 60]
    assert guesses.wait_s("192.0.2.1", now - 1) == 0
    guesses.add("2001:db8::1", now + 1000)
    assert guesses.wait_s("2001:db8::1", now + 1000) == 0

    for number in range(2000):
        guesses.add(f"10.0.{number // 256}.{number % 256}", now + 1000)
    assert guesses.wait_s("192.0.2.1", now + 1000) == 60
