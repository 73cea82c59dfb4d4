"""Requests, and the replies that the broker hands back to the requester."""

from interop.harness.clients import Clients, receive
from interop.harness.codes import Code, refused_with
from interop.harness.marks import one_client
from interop.harness.messages import Message


def test_each_requester_gets_the_reply_to_its_own_request(java, topic):
    requesters = {name: java.producer() for name in ("ann", "bob")}
    for name, requester in requesters.items():
        requester.startRequest(Message(topic, name.encode()), 20_000)

    responder = java.producer()
    for request in receive(java.listener(topic), 2):
        assert responder.reply(request.properties, b"hi " + request.body)["sendStatus"] == "SEND_OK"
    replies = {name: requester.awaitReplyText() for name, requester in requesters.items()}
    assert replies == {"ann": "hi ann", "bob": "hi bob"}


@one_client
def test_a_reply_to_a_requester_that_has_gone_is_refused(java, driver, namesrv, topic):
    with Clients(driver, namesrv.address) as short_lived:
        short_lived.producer().startRequest(Message(topic, b"hello"), 5000)
        [request] = receive(java.listener(topic), 1)
    with refused_with(Code.SYSTEM_ERROR):
        java.producer().reply(request.properties, b"too late")
