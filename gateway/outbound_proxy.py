"""The proxy that the environment names for a URL, read as the applications' own SDKs read it."""

from contextlib import suppress
from urllib.request import getproxies

import httpx

from understudy.policies.errors import ConfigError

_USUAL_PORTS = {"http": 80, "https": 443}


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """Raises ConfigError for a proxy that cannot be used. Its value may hold a password."""
    named = getproxies()
    kind = url.scheme if named.get(url.scheme) else "all"
    exemptions = named.get("no", "").split(",")
    if not named.get(kind) or any(_exempts(each.strip().lower(), url) for each in exemptions):
        return None
    with suppress(httpx.InvalidURL):
        proxy = httpx.URL(named[kind] if "://" in named[kind] else f"http://{named[kind]}")
        if proxy.scheme in _USUAL_PORTS and proxy.host:
            return httpx.Proxy(proxy)
    raise ConfigError(
        f"{kind.upper()}_PROXY is not the address of an HTTP proxy, and SOCKS is not supported. "
        f"Set {url.scheme.upper()}_PROXY to http://HOST:PORT, or add {url.host} to NO_PROXY."
    )


def _exempts(entry: str, url: httpx.URL) -> bool:
    """`example.com` takes in its subdomains, and `.example.com` means only those."""
    scheme, _, place = entry.rpartition("://")
    if not place or scheme not in ("", "all", url.scheme):
        return False
    host = f"[{url.host}]" if ":" in url.host else url.host
    names = (url.host, host, f"{host}:{url.port or _USUAL_PORTS[url.scheme]}")
    # As in the SDKs, a range such as 10.0.0.0/8 stands only for the address that it names.
    place = place.partition("/")[0]
    suffix = "." + place.lstrip("*.")
    return place == "*" or any(name == place or name.endswith(suffix) for name in names)
