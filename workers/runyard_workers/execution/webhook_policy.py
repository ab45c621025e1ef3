"""Where webhooks may go, and how they are signed."""

import base64
import binascii
import hashlib
import hmac
import re
from fnmatch import fnmatchcase

from yarl import URL

from runyard_shared.errors import InvalidArgument
from runyard_shared.settings import Settings

_RULE = re.compile(r"(?:(https?)://)?(\[[0-9a-f:]+\]|[\w.*-]+)(?::(\d+|\*))?(/.*)?", re.IGNORECASE)


class WebhookPolicy:
    def __init__(self, settings: Settings) -> None:
        self._rules = [_rule(text) for text in settings.webhook_allow.replace(",", " ").split()]
        self._keys = [_key(secret) for secret in settings.webhook_secret.replace(",", " ").split()]

    @property
    def can_send(self) -> bool:
        return bool(self._rules and self._keys)

    def objection(self, url: str) -> str | None:
        if not self.can_send:
            return "this worker lacks RUNYARD_WEBHOOK_SECRET or RUNYARD_WEBHOOK_ALLOW"
        return None if self._allows(url) else "it does not match RUNYARD_WEBHOOK_ALLOW"

    def headers(self, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
        """As Standard Webhooks describes. Each secret signs, so a receiver can change its own at leisure."""
        signed = f"{message_id}.{timestamp}.".encode() + body
        signatures = (
            base64.b64encode(hmac.digest(key, signed, hashlib.sha256)).decode() for key in self._keys
        )
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }

    def _allows(self, text: str) -> bool:
        """Part by part, as the HTTP client reads it: text with the same prefix can be another host."""
        try:
            url = URL(text)
            host, port, path = url.raw_host or "", url.port, url.path
        except ValueError:
            return False
        if ".." in re.split(r"[/\\]", path):
            return False
        return any(
            scheme in (None, url.scheme)
            and fnmatchcase(host, host_pattern)
            and port_pattern in (None, "*", str(port))
            and (fnmatchcase(path, prefix) or fnmatchcase(path, f"{prefix.rstrip('/')}/*"))
            for scheme, host_pattern, port_pattern, prefix in self._rules
        )


def _rule(text: str) -> tuple[str | None, str, str | None, str]:
    match = _RULE.fullmatch(text)
    if match is None:
        raise InvalidArgument(
            "RUNYARD_WEBHOOK_ALLOW must list hosts or URL prefixes, such as https://hooks.example.com/runs/ "
            f"or *.example.com, and {text!r} is neither."
        )
    scheme, host, port, path = match.groups()
    return scheme and scheme.lower(), host.strip("[]").lower(), port, path or "/"


def _key(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if not key:
        raise InvalidArgument(
            "RUNYARD_WEBHOOK_SECRET must be base64, optionally after 'whsec_'. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key
