"""txrocket's own header fields, by which requests find a master that has moved."""

from typing import Final

from txrocket.wire.requests import Name, Request

# In a request. Only an admin may set these.
CLIENT_HOST: Final = "forwardedFrom"  # packed, in hexadecimal; this marks it as forwarded
CLIENT_ACCOUNT: Final = "forwardedAs"  # the access key whose rights apply
IS_UNLIMITED: Final = "forwardedUnlimited"  # in place of that, if every topic and group is open

# In an answer to the member: nothing has been done, so the request may go to another.
NOT_SERVED: Final = "notMaster"
# In an answer to the client: the address of the member that has served it.
MOVED_TO: Final = "masterMovedTo"
# In a name server's answer with a route: as JSON, the epoch of each master for which it gives a
# stable address. That is the only sign that another member has come to be behind the address.
MASTER_EPOCHS: Final = "masterEpochs"


class RelayedCall(Request):
    """A gRPC call for another broker. The bodies are the call's request and its framed replies."""

    code = 9014
    method: Name
    client_id: Name
