"""Pop against Apache's own servers."""

import pytest

from interop.harness.kinds import Apache
from txrocket import NotSupported, blocking


@pytest.mark.txrocket_only("it chooses its servers itself")
def test_apache_4_is_said_to_have_none(lab):
    namesrv = lab.namesrv(Apache())
    lab.broker(Apache(), namesrv).create_topic("Orders")
    wanted = namesrv.address, "workers", {"Orders": "*"}
    for consumer in (
        blocking.SimpleConsumer(*wanted),
        blocking.PushConsumer(*wanted, id, pop=True),
    ):
        with pytest.raises(NotSupported, match="txrocket or Apache RocketMQ 5"):
            consumer.start()
