"""Finds the account behind a gRPC call. The SDKs sign its date, and nothing else."""

import hmac
import re
from collections.abc import Mapping
from typing import Final

from txrocket.access.accounts import Account, Rules
from txrocket.access.guard import find_account

_AUTHORIZATION: Final = re.compile(
    rb"MQv2-HMAC-SHA1 +Credential=([^,/]+)[^,]*,.*\bSignature=([0-9A-Fa-f]*)"
)


def identify(rules: Rules, ip: str, headers: Mapping[bytes, bytes]) -> Account:
    match = _AUTHORIZATION.match(headers.get(b"authorization", b""))
    key, signature = (match[1].decode(errors="replace"), match[2].lower()) if match else (None, b"")

    def is_signed_with(secret: str) -> bool:
        digest = hmac.digest(secret.encode(), headers.get(b"x-mq-date-time", b""), "sha1")
        return hmac.compare_digest(digest.hex().encode(), signature)

    return find_account(rules, ip, key, is_signed_with)
