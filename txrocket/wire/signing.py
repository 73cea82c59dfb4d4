"""Request signatures, as Apache's access control checks them."""

import base64
import hmac

from txrocket.wire.frames import Command

# Apache's broker leaves the second out of the signature that it expects.
_UNSIGNED = ("Signature", "_UNIQUE_KEY_QUERY")


def signature(command: Command, secret_key: str) -> str:
    values = (value for name, value in sorted(command.fields.items()) if name not in _UNSIGNED)
    signed = "".join(values).encode() + command.body
    return base64.b64encode(hmac.digest(secret_key.encode(), signed, "sha1")).decode()
