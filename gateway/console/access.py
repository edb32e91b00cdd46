"""Who may use the console. A session is signed with the admin token and stored nowhere, so every
replica that has the token accepts it, and a new token ends them all."""

import hashlib
import hmac
import re
from collections.abc import Mapping

SESSION_S = 7 * 86_400

_SESSION = re.compile(r"(v1\.([0-9]{1,12})\.[0-9a-f]+)\.([0-9a-f]{64})")


class Access:
    def __init__(self, token: str) -> None:
        self._key = token.encode(errors="replace")

    def is_token(self, given: str) -> bool:
        # Comparing signatures hides the token's length as well.
        return hmac.compare_digest(self._sign(b"token", given), self._sign(b"token", self._key))

    def new_session(self, nonce_hex: str, now: float) -> str:
        claim = f"v1.{int(now) + SESSION_S}.{nonce_hex}"
        return f"{claim}.{self._sign(b'session', claim)}"

    def is_session(self, session: str, now: float) -> bool:
        if not (parts := _SESSION.fullmatch(session)):
            return False
        claim, expires_at, signature = parts.groups()
        is_ours = hmac.compare_digest(signature, self._sign(b"session", claim))
        return is_ours and now < int(expires_at)

    def form_token(self, session: str) -> str:
        """Goes in each form, where another site cannot read it."""
        return self._sign(b"form", session)

    def is_form_token(self, session: str, given: str) -> bool:
        return hmac.compare_digest(
            given.encode(errors="replace"), self.form_token(session).encode()
        )

    def _sign(self, purpose: bytes, value: str | bytes) -> str:
        signed = value.encode(errors="replace") if isinstance(value, str) else value
        return hmac.digest(self._key, purpose + b":" + signed, hashlib.sha256).hex()


def is_from_elsewhere(headers: Mapping[str, str]) -> bool:
    """SameSite is not enough: every port of a host, and every subdomain, is the same site."""
    # The browser's own finding also holds behind a proxy that rewrites Host.
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
