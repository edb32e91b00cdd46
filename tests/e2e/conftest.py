import pytest

from tests.support.gateway import UPSTREAM_KEY, serve
from tests.support.simulator import simulate

PAIR = {"primary": "a/first", "fallback": ["b/second"], "breaker": {"failures": 10_000}}


@pytest.fixture(scope="module")
def shared_upstream():
    with simulate({"a/first": {}, "b/second": {}}, api_key=UPSTREAM_KEY) as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    """Its two models are healthy again, and `since` has only this test's calls."""
    shared_upstream.set_model("a/first", {})
    shared_upstream.set_model("b/second", {})
    earlier = shared_upstream.total_calls
    shared_upstream.since = lambda model=None: [
        call for call in shared_upstream.calls[earlier:] if model in (None, call.model)
    ]
    return shared_upstream


@pytest.fixture(scope="module")
def gateway(shared_upstream, tmp_path_factory):
    """One gateway for a module's tests, since starting one takes a second or two."""
    routes = {
        "pair": PAIR | {"match": ["old/model"], "hedge_after_ms": "off"},
        "hedged": PAIR | {"hedge_after_ms": 300, "hedge_waste_percent": 100},
        "assembled": PAIR | {"stream_upstream": True, "hedge_after_ms": 300},
        "alone": PAIR | {"fallback": []},
        "hurried": PAIR | {"fallback": [], "deadline_ms": 600, "stream_idle_ms": 600},
        "limited": PAIR | {"fallback": [], "stream_idle_ms": 5000, "stream_max_ms": 800},
    }
    with serve(tmp_path_factory.mktemp("gateway"), shared_upstream, routes) as gateway:
        yield gateway
