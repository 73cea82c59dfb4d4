"""Request signatures, as Apache's access control checks them."""

import base64
import hmac
from binascii import b2a_base64
from collections.abc import Callable

from txrocket._values import Credentials
from txrocket.wire.frames import Command

# Apache's broker leaves this out of the signature that it expects, and its 4.9.7 client does not.
_DISPUTED = "_UNIQUE_KEY_QUERY"


def signed_bytes(command: Command, unsigned: str | None = _DISPUTED) -> bytes:
    fields = command.fields
    values = [fields[name] for name in sorted(fields) if name != "Signature" and name != unsigned]
    return "".join(values).encode() + command.body


def signature(command: Command, secret_key: str, unsigned: str | None = _DISPUTED) -> str:
    signed = signed_bytes(command, unsigned)
    return base64.b64encode(hmac.digest(secret_key.encode(), signed, "sha1")).decode()


def sign(command: Command, credentials: Credentials | None) -> Command:
    if credentials:
        command.fields["AccessKey"] = credentials.access_key
        if credentials.security_token:
            command.fields["SecurityToken"] = credentials.security_token
        command.fields["Signature"] = signature(command, credentials.secret_key)
    return command


def is_signed_with(command: Command, secret_key: str) -> bool:
    claimed = command.fields.get("Signature", "").encode()
    return hmac.compare_digest(claimed, signature(command, secret_key).encode()) or (
        _DISPUTED in command.fields
        and hmac.compare_digest(claimed, signature(command, secret_key, None).encode())
    )


def voucher(access_key: str, secret_key: str) -> Callable[[str, bytes, str], bool]:
    """Checks one account's signatures, given the access key, the bytes and the signature."""
    keyed = hmac.new(secret_key.encode(), digestmod="sha1")

    def vouch(key: str, signed: bytes, claimed: str) -> bool:
        (digest := keyed.copy()).update(signed)
        expected = b2a_base64(digest.digest(), newline=False)
        return hmac.compare_digest(expected, claimed.encode()) and key == access_key

    return vouch
