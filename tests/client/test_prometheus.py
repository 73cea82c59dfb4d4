import attrs
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import wait_until
from txrocket import ConsumerStats, Message, ProducerStats
from txrocket.prometheus import ClientCollector


def scrape(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {(s.name, s.labels["client"]): s.value for each in families for s in each.samples}


def test_clients_are_scraped_before_during_and_after_their_work(rocketmq, style):
    shop, audit = style.make("Producer"), style.make("Producer")
    billing = style.make("PushConsumer", None, "billing", {"Orders": "*"}, style.handler(id))
    registry = CollectorRegistry(auto_describe=True)
    registry.register(ClientCollector(shop=shop.real, audit=audit.real, billing=billing.real))
    assert set(scrape(registry).values()) == {0}
    assert ("txrocket_consumer_lag", "billing") not in scrape(registry)
    for each in (billing, shop):
        each.start()
        style.callback(each.stop)
    shop.send(Message("Orders", "hello"))
    wanted = {
        ("txrocket_producer_sent_bytes_total", "shop"): 5,
        ("txrocket_producer_in_flight", "shop"): 0,
        ("txrocket_producer_healthy", "shop"): 1,
        ("txrocket_producer_healthy", "audit"): 0,
        ("txrocket_consumer_succeeded_messages_total", "billing"): 1,
        ("txrocket_consumer_queues", "billing"): 4,
        ("txrocket_consumer_lag", "billing"): 0,
    }
    wait_until(lambda: wanted.items() <= scrape(registry).items())
    assert (
        len(scrape(registry))
        == 2 * len(attrs.fields(ProducerStats)) + len(attrs.fields(ConsumerStats)) + 3
    )
    shop.stop()
    assert scrape(registry)["txrocket_producer_sent_messages_total", "shop"] == 1
