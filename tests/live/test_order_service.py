"""examples/order_service.py, as its own team would test it."""

import runpy
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from opentelemetry import trace

from tests.live.test_examples import EXAMPLES
from tests.support.live import PATIENCE_S, wait_until
from tests.support.spans import Spans
from txrocket import Message


@pytest.fixture
def shop(rocketmq, tmp_path, monkeypatch):
    """Loaded, but not started."""
    monkeypatch.setenv("ORDERS_DATABASE", str(path := tmp_path / "orders.db"))
    spans = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: spans.provider)
    module = runpy.run_path(str(EXAMPLES / "order_service.py"))
    with closing(module["database"]), closing(sqlite3.connect(path, isolation_level=None)) as own:
        own.execute("insert into stock values ('tea', 1)")
        yield SimpleNamespace(**module, sql=lambda text: own.execute(text).fetchall(), spans=spans)


@pytest.fixture
def web(shop):
    with TestClient(shop.app) as running:
        yield running


def place(web, item="tea"):
    return web.post("/orders", params={"item": item}).raise_for_status().json()["id"]


def wait_for(shop, query, rows):
    wait_until(lambda: shop.sql(query) == rows)


def test_a_paid_order_has_its_stock_and_never_expires(rocketmq, shop, web):
    order = place(web)
    wait_for(shop, "select count from stock", [(0,)])
    assert len(rocketmq.delayed()) == 1
    assert [web.post(f"/orders/{order}/payment").status_code for _ in "ab"] == [200, 409]
    rocketmq.advance(hours=1)
    assert [message.tag for message in rocketmq.messages("Orders")] == ["placed"]


def test_an_unpaid_order_expires(rocketmq, shop, web):
    order = place(web)
    rocketmq.advance(minutes=29)
    assert len(rocketmq.delayed()) == 1
    rocketmq.advance(minutes=1)
    wait_for(shop, "select state from orders", [("expired",)])
    assert web.post(f"/orders/{order}/payment").status_code == 409


def test_an_order_that_cannot_be_stored_sends_nothing(rocketmq, shop, web):
    shop.sql("create trigger full before insert on orders begin select raise(abort, 'full'); end")
    with pytest.raises(sqlite3.IntegrityError):
        place(web)
    rocketmq.advance(hours=1)
    assert (rocketmq.messages("Orders"), rocketmq.delayed()) == ([], [])


def test_a_commit_that_is_lost_is_made_up_for(rocketmq, shop, web):
    with rocketmq.faults.fail(kind="end_transaction"):
        place(web)
    assert rocketmq.messages("Orders") == []
    rocketmq.advance(minutes=2)
    wait_for(shop, "select count from stock", [(0,)])


def test_an_order_waits_for_its_stock_by_the_back_off(rocketmq, shop, web):
    shop.sql("update stock set count = 0")
    place(web)
    rocketmq.wait_for_delayed(2)
    shop.sql("update stock set count = 5")
    rocketmq.advance(seconds=40)
    assert len(rocketmq.delayed()) == 2
    rocketmq.advance(seconds=40)
    wait_for(shop, "select count from stock", [(4,)])


def test_poison_goes_to_the_dead_letters_with_its_reason(rocketmq, producer, web):
    place(web, "unicorns")
    rocketmq.wait_for_dead_letters("warehouse")
    producer.send(Message("Orders", '{"id": 7}', tag="placed"))
    unsold, garbled = rocketmq.wait_for_dead_letters("warehouse", 2)
    assert "we do not sell unicorns" in unsold.failure
    assert "the body does not fit Order" in garbled.failure


def test_it_is_traced_and_watched(rocketmq, shop, web):
    place(web)
    (processed,) = shop.spans.named("process Orders")
    assert processed.parent.span_id == shop.spans.named("send Orders")[0].context.span_id
    assert 'txrocket_producer_sent_messages_total{client="shop"} 2.0' in web.get("/metrics/").text
    assert web.get("/ready").status_code == 200
    with rocketmq.faults.broker_down():
        wait_until(lambda: web.get("/ready").status_code == 503)


def test_a_stop_finishes_and_commits_the_work_in_hand(rocketmq, shop):
    at_work = threading.Event()
    shop.database.set_trace_callback(lambda text: "reservations" in text and at_work.set())
    with TestClient(shop.app) as web:
        place(web)
        assert at_work.wait(PATIENCE_S)
    assert (shop.sql("select count from stock"), rocketmq.lag("warehouse", "Orders")) == ([(0,)], 0)
