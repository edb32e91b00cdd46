"""Who gets in, and which forms are obeyed."""

import random

import pytest

from tests.support.gateway import ADMIN_TOKEN
from tests.support.trials import NEW, OLD
from understudy.gateway.console.access import SESSION_S, Access
from understudy.gateway.console.handlers import CHANGES, COOKIE, PAGES

FORCE = {"force": "yes", "reason": "an outage"}


def test_a_stranger_gets_only_the_sign_in_page(site):
    stranger = site.replica()
    paths = [*PAGES, "/static/console.css", "/no-such-page"]
    for headers in ({}, {"authorization": "Bearer wrong"}, {"cookie": f"{COOKIE}={ADMIN_TOKEN}"}):
        replies = [stranger.get(f"{path}?route=books", headers=headers) for path in paths]
        replies += [stranger.post(path, headers=headers) for path in CHANGES]
        for reply in replies:
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
            assert OLD not in reply.text


def test_the_cookie_works_on_replicas_and_does_not_hold_the_token(site):
    signed_in = site.replica().post("/sign-in", data={"token": f" {ADMIN_TOKEN}\n"})
    cookie = signed_in.headers["set-cookie"]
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
    another_session = Access(ADMIN_TOKEN).form_token("another")
    bearer = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    forged = [
        site.http.post("/promote", data=form | {"csrf": ""}),
        site.http.post("/promote", data=form | {"csrf": another_session}),
        site.http.post("/promote", data=form, headers={"origin": "null"}),
        site.http.post("/promote", data=form, headers={"origin": "http://testserver.local:81"}),
        site.http.post("/promote", data=form, headers={"sec-fetch-site": "same-site"}),
        site.replica().post("/promote", data=form | {"csrf": ""}, headers=bearer),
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
