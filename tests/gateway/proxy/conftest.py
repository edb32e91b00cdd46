import pytest

from tests.support.virtual import KEY, VirtualGateway


@pytest.fixture
def gateway(monkeypatch):
    """Builds gateways whose primary is a/first and whose fallback is b/second, unless told."""
    monkeypatch.setenv("UNDERSTUDY_CLIENT_KEYS", KEY)
    built = []

    def build(first, second=None, third=None, **settings):
        models = {"a/first": first, "b/second": second or {}, "c/third": third or {}}
        fallback = ["b/second", "c/third"] if third is not None else ["b/second"]
        defaults = {"primary": "a/first", "fallback": fallback, "hedge_after_ms": 2000}
        built.append(VirtualGateway(models, **defaults | settings))
        return built[-1]

    yield build
    for each in built:
        each.close()


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param
