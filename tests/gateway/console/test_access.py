"""Who gets in, and which forms are obeyed."""

import random

import pytest

from tests.support.gateway import ADMIN_TOKEN
from tests.support.trials import NEW, OLD
from understudy.gateway.console.access import CSRF_COOKIE, SESSION_COOKIE, SESSION_S, Access
from understudy.gateway.console.handlers import PAGES

CHANGES = ("/promote", "/rollback")
FORCE = {"force": "yes", "reason": "an outage"}


def test_a_stranger_gets_only_the_sign_in_page(site):
    stranger = site.replica()
    paths = [*PAGES, "/static/console.css", "/no-such-page"]
    for headers in (
        {},
        {"authorization": "Bearer wrong"},
        {"cookie": f"{SESSION_COOKIE}={ADMIN_TOKEN}"},
    ):
        replies = [stranger.get(f"{path}?route=books", headers=headers) for path in paths]
        replies += [stranger.post(path, headers=headers) for path in CHANGES]
        for reply in replies:
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
            assert OLD not in reply.text


def test_the_cookie_works_on_replicas_and_does_not_hold_the_token(site):
    signed_in = site.replica().post("/sign-in", data={"token": f" {ADMIN_TOKEN}\n"})
    [cookie] = [it for it in signed_in.headers.get_list("set-cookie") if SESSION_COOKIE in it]
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert ADMIN_TOKEN not in cookie and "Secure" not in cookie

    headers = {"cookie": cookie.partition(";")[0]}
    assert site.replica().get("/", headers=headers).status_code == 200
    assert site.replica("a new token").get("/", headers=headers).status_code == 401


def test_behind_https_the_cookie_is_secure(site):
    # The proxy has also rewritten Host.
    headers = {"origin": "https://console.example", "sec-fetch-site": "same-origin"}
    reply = site.replica().post("/sign-in", data={"token": ADMIN_TOKEN}, headers=headers)
    assert "Secure" in reply.headers["set-cookie"]


@pytest.mark.parametrize("token", ["", "wrong", ADMIN_TOKEN[:-1], "né 日本\0"])
def test_a_wrong_token_gets_no_cookie(site, token):
    reply = site.replica().post("/sign-in", data={"token": token})
    assert reply.status_code == 401 and "set-cookie" not in reply.headers


def test_a_bearer_token_needs_no_cookie(site):
    reply = site.replica().get("/", headers={"authorization": f"Bearer {ADMIN_TOKEN}"})
    assert OLD in reply.text


def test_signing_in_leads_only_to_our_own_pages(site):
    def lands_on(wanted):
        form = {"token": ADMIN_TOKEN, "next": wanted}
        return site.http.post("/sign-in", data=form).headers["location"]

    assert lands_on("/route?route=books") == "/route?route=books"
    for elsewhere in ("//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "/\nx"):
        assert lands_on(elsewhere) == "/"


def test_signing_out(site):
    assert site.http.post("/sign-out").status_code == 403
    site.http.post("/sign-out", data=site.form("/"))
    assert site.http.get("/").status_code == 401


def test_a_session_ends_and_cannot_be_edited():
    access, draw = Access("a token"), random.Random(1)
    session = access.new_session("00ff", now=1000)
    assert access.is_session(session, now=1000 + SESSION_S - 1)
    assert not access.is_session(session, now=1000 + SESSION_S)
    for position in range(len(session)):
        other = draw.choice([each for each in "09af.é٣" if each != session[position]])
        assert not access.is_session(session[:position] + other + session[position + 1 :], 1000)


def test_a_change_needs_this_sessions_form_and_our_own_origin(site):
    form = site.form("/promote", route="books", candidate=NEW) | FORCE
    another_session = (
        site.replica().post("/sign-in", data={"token": ADMIN_TOKEN}).cookies[CSRF_COOKIE]
    )
    bearer = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    forged = [
        site.http.post("/promote", data=form | {"_csrf_token": ""}),
        site.http.post("/promote", data=form | {"_csrf_token": another_session}),
        site.http.post("/promote", data=form, headers={"origin": "null"}),
        site.http.post("/promote", data=form, headers={"origin": "http://testserver.local:81"}),
        site.http.post("/promote", data=form, headers={"sec-fetch-site": "same-site"}),
        site.replica().post("/promote", data=form | {"_csrf_token": ""}, headers=bearer),
    ]
    assert [reply.status_code for reply in forged] == [403] * len(forged)
    assert site.http.get("/promote", params=form).status_code == 200
    assert site.kinds == ["adopted"]

    ours = {"origin": "http://testserver.local"}
    assert site.http.post("/promote", data=form, headers=ours).status_code == 303
    assert site.kinds == ["adopted", "forced"]


def test_a_huge_form_is_refused_unread(site):
    assert site.replica().post("/sign-in", data={"token": "x" * 100_000}).status_code == 413


def test_no_page_may_be_framed_cached_or_given_a_script(site):
    for reply in (site.http.get("/"), site.http.get("/nothing"), site.replica().get("/")):
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["cache-control"] == "no-store"


def test_files_redirects_and_errors_carry_the_same_headers(site):
    replies = {
        200: site.http.get("/static/console.css"),
        303: site.replica().post("/sign-in", data={"token": ADMIN_TOKEN}),
        400: site.http.post("/rollback", data=site.form("/") | {"route": ["books", "twice"]}),
        403: site.http.post("/rollback", data={"_csrf_token": "é" * 128}),
        413: site.http.post("/rollback", data=site.form("/") | {"reason": "x" * 100_000}),
    }
    for status, reply in replies.items():
        assert (reply.status_code, reply.headers["x-content-type-options"]) == (status, "nosniff")
        assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert replies[200].headers["cache-control"] == "max-age=3600, private"


@pytest.mark.parametrize("name", ["", "vendor", "%2e%2e/access.py", "live.js/x", "%00", "x" * 300])
def test_a_path_that_is_no_static_file_is_not_found(site, name):
    assert "The console has no such page" in site.text(f"/static/{name}", 404)
    stranger = site.replica().get(f"/static/{name}")
    assert stranger.status_code == 401 and "set-cookie" not in stranger.headers


def test_a_form_works_on_another_replica(site):
    form, replica = site.form("/promote", route="books", candidate=NEW) | FORCE, site.replica()
    replica.cookies = site.http.cookies
    assert replica.post("/promote", data=form).status_code == 303


def test_a_csrf_cookie_of_another_session_is_refused_and_then_replaced(site):
    script = site.replica()
    script.headers["authorization"] = f"Bearer {ADMIN_TOKEN}"
    script.cookies = site.http.cookies
    script.cookies.delete(SESSION_COOKIE)
    site.http = script

    def promote():
        form = site.form("/promote", route="books", candidate=NEW) | FORCE
        return script.post("/promote", data=form).status_code

    assert [promote(), promote()] == [403, 303]
