"""The control API of a real `txrocket up`."""

import http.client
import json
from contextlib import closing, contextmanager

import pytest

from tests.support.live import PATIENCE_S
from tests.support.processes import running_up
from txrocket import Message, Refusal, blocking


class Up:
    def __init__(self, ready):
        self.ready, self.namesrv = ready, ready["namesrv"]

    def call(self, route, body=None, **headers):
        address = self.ready["control"].removeprefix("http://")
        headers = {"Content_Type": "application/json", **headers}
        with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
            data = body if isinstance(body, bytes | None) else json.dumps(body)
            named = {name.replace("_", "-"): text for name, text in headers.items()}
            connection.request(*route.split(), data, named)
            response = connection.getresponse()
            return response.status, json.load(response)

    def ok(self, route, body=None):
        status, answer = self.call(route, body)
        assert status == 200, answer
        return answer


@contextmanager
def started(*options):
    with running_up("--control-port=0", *options) as ready:
        yield Up(ready)


@pytest.fixture(scope="module")
def shared():
    with started("--temp") as up:
        yield up


@pytest.fixture
def up(shared):
    shared.ok("POST /reset")
    return shared


def test_faults_the_clock_and_look_ups(up):
    with blocking.Producer(up.namesrv) as producer:
        fault = up.ok("POST /faults", {"action": "fail", "kind": "send", "code": 13})
        with pytest.raises(Refusal):
            producer.send(Message("Orders", "x"))
        assert [each["hits"] for each in up.ok("GET /faults")] == [1]
        up.ok(f"DELETE /faults?id={fault['id']}")
        up.ok("POST /disconnect", {"broker": "broker-a"})
        producer.send(Message("Orders", "<b>é", tag="t", delay_level=18))
        producer.send(Message("Orders", b"\xff"))
    assert [m["body"] for m in up.ok("GET /delayed")] == ["<b>é"]
    up.ok("POST /advance", {"seconds": 7200})
    binary, text = up.ok("GET /messages?topic=Orders&count=2")
    assert (binary["body_base64"], text["body"], text["tag"]) == ("/w==", "<b>é", "t")
    assert up.ok("GET /lag?group=billing&topic=Orders") == {"lag": 2}
    assert up.ok("GET /dead-letters?group=billing") == []
    assert up.ok("GET /requests?kind=310")[0]["fault"] == "fail"


def test_a_reset_empties_the_cluster_and_keeps_its_addresses(up):
    with blocking.Producer(up.namesrv) as producer:
        producer.send(Message("Orders", "before"))
        up.ok("POST /faults", {"action": "broker_down"})
        up.ok("POST /reset")
        producer.send(Message("Orders", "after"))
    assert [message["body"] for message in up.ok("GET /messages?topic=Orders")] == ["after"]
    assert up.ok("GET /cluster").items() <= up.ready.items()


def test_a_reset_never_deletes_a_folder_of_the_users(tmp_path):
    with started("--data", tmp_path) as up:
        status, answer = up.call("POST /reset")
    assert (status, "--temp" in answer["error"]) == (409, True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
        ({"Host": "shop.example"}, 403),
        ({"Host": "localhost.shop.example"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_what_a_web_page_could_send_is_refused(up, headers, status):
    assert up.call("POST /faults", {"action": "fail"}, **headers)[0] == status
    assert up.ok("GET /faults") == []


@pytest.mark.parametrize(
    ("route", "body", "status", "complaint"),
    [
        ("GET /advance", None, 404, "POST /advance"),
        ("POST /advance", b"{", 400, "cannot be read"),
        ("POST /advance", b"\xff", 400, "cannot be read"),
        ("POST /advance", {"hours": 2}, 400, "hours"),
        ("POST /advance", {"seconds": -1}, 400, "forward"),
        ("POST /faults", {"action": "explode"}, 400, "explode"),
        ("POST /faults", {"action": "add_latency"}, 400, "seconds"),
        ("POST /faults", {"action": "broker_down", "count": 1}, 400, "every request"),
        ("GET /messages", None, 400, "topic"),
        ("GET /messages?topic=%ff", None, 400, "cannot be read"),
        ("GET /messages?topic=T&count=1&timeout=0", None, 417, "there were 0"),
        ("GET /lag?group=g&wait=true&timeout=1e9", None, 400, "time-out"),
    ],
)
def test_a_bad_request_is_explained(shared, route, body, status, complaint):
    answered, answer = shared.call(route, body)
    assert answered == status
    assert complaint in answer["error"]


def test_a_large_body_is_refused_before_it_is_sent(shared):
    assert shared.call("POST /advance", Content_Length=str(10**9))[0] == 413


def test_a_master_is_killed_revived_and_switched_over():
    with started("--temp", "--replicas=2", "--no-console") as up:
        first, second = up.ready["brokers"]["broker-a"], up.ok("POST /kill-master")["master"]
        assert sorted([first, second]) == sorted(up.ready["replicas"]["broker-a"])
        assert up.ok("POST /revive", {"broker": "broker-a"}) == {}
        assert up.ok("POST /switch-over") == {"master": first}
        up.ok("POST /reset")
        assert up.ok("GET /cluster")["replicas"] == up.ready["replicas"]
