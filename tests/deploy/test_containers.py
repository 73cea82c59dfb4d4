"""The commands, variables and confs of deploy/, run as plain processes."""

import base64
import json
import socket

from tests.support.console import fetch
from tests.support.containers import Compose, Kubernetes
from tests.support.live import LiveClient, wait_until
from txrocket import Message, blocking
from txrocket.broker.frontends.remoting.forwarding.linger import LINGER_S
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import Route
from txrocket.wire.forwarding import MOVED_TO
from txrocket.wire.replica_status import ReplicaStatus

METRICS_PORT = 5557


def console_status(container, password):
    basic = base64.b64encode(f"me:{password}".encode()).decode()
    return fetch(f"http://{container.ip}:8080/metrics", Authorization=f"Basic {basic}").status


def master_of(members):
    def masters():
        return [each for each in members if each.get(METRICS_PORT, "/master") == (200, "ok\n")]

    wait_until(masters)
    return masters()[0]


def test_the_development_container_keeps_its_messages(tmp_path):
    with Compose(tmp_path, "compose.yaml") as compose:
        (container,) = compose.containers.values()
        assert compose.check_health("txrocket").returncode == 1
        for count in (1, 2):
            container.start()
            wait_until(lambda n=count: container.log.count("txrocket ready") == n)
            with blocking.Producer(f"{container.ip}:9876") as producer:
                sent = producer.send(Message("Orders", "x"), order_key="a")
            assert sent.queue_offset == count - 1
            assert compose.check_health("txrocket").returncode == 0
            for mapping in compose.services["txrocket"]["ports"]:
                socket.create_connection((container.ip, mapping.rpartition(":")[2])).close()
            assert [console_status(container, each) for each in ("txrocket", "x")] == [200, 401]
            assert container.stop() == 0


def test_the_compose_replica_set_survives_its_master(tmp_path):
    with Compose(tmp_path, "compose.replicas.yaml", CONSOLE_PASSWORD="pässword\n") as compose:
        compose.start()
        members, console = compose.named("member-.*"), compose.containers["console"]
        for member in members:
            member.wait_for(METRICS_PORT, "/ready")
        for name in ("member-1", "console"):
            assert compose.check_health(name).returncode == 0
        assert [console_status(console, each) for each in ("pässword", "")] == [200, 401]
        with blocking.Producer(f"{compose.addresses['namesrv-2']}:9876") as producer:
            first = producer.send(Message("Orders", "1"), order_key="a")
            (master := master_of(members)).process.kill()
            members.remove(master)
            successor = master_of(members)
            wait_until(lambda: successor.ip in console.run(["txrocket", "replicas"]).stdout)
            assert producer.send(Message("Orders", "2"), queue=first.queue).queue_offset == 1
        assert compose.services["member-1"]["stop_grace_period"] == "60s"
        assert not any("unknown" in each.log for each in compose.named("(member|namesrv).*"))


def test_the_masters_service_follows_it_through_a_rolling_restart(tmp_path):
    def send_through_service():
        """As a stock client does, which keeps the route that it has."""
        with LiveClient(service) as client:
            receipt = client.send()
        assert MOVED_TO not in receipt.fields
        return int(receipt.fields["queueOffset"])

    def wait_for_proxy(member):
        def leads_there():
            with LiveClient(service) as client:
                status = fastjson.decode(client.ok(requests.GetReplicaStatus()).body, ReplicaStatus)
            return status.address == f"{member.ip}:10911"

        wait_until(leads_there)

    with Kubernetes(tmp_path) as cluster:
        cluster.start()
        for pod in cluster.containers.values():
            pod.wait_for(*cluster.probe(pod))
        members = cluster.named(r"txrocket-broker-a-\d")
        service = f"{cluster.addresses['txrocket-broker-a-master']}:10911"
        offsets = [send_through_service()]
        with LiveClient(f"{cluster.addresses['txrocket-namesrv']}:9876") as namesrv:
            route = fastjson.decode(namesrv.ok(requests.GetRoute("Orders")).body, Route)
        assert route.broker_datas[0].broker_addrs[0] == service

        first = master_of(members)
        with LiveClient(f"{first.ip}:10911") as lingerer:
            lingerer.send(topic="Other")
            first.process.terminate()
            wait_until(lambda: "a second signal" in first.log)
            assert first.get(*cluster.probe(first)) == (503, "this broker is stopping\n")
            for kind in ("startupProbe", "livenessProbe"):
                assert first.get(*cluster.probe(first, kind)) == (200, "ok\n")
        assert first.process.wait(LINGER_S) == 0
        for member in [first, *(each for each in members if each is not first)]:
            assert member is first or member.stop() == 0
            wait_for_proxy(master_of([each for each in members if each is not member]))
            offsets.append(send_through_service())
            member.start()
            member.wait_for(*cluster.probe(member))
        assert offsets == [0, 1, 2, 3]
        with socket.create_connection((service.partition(":")[0], 8081), timeout=10) as grpc:
            grpc.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
            assert grpc.recv(9)[3] == 4  # a SETTINGS frame

        for pod in [*members, *cluster.named("txrocket-namesrv.*")]:
            events = [json.loads(line) for line in pod.log.splitlines()]
            assert not any("unknown" in each["message"] or "traceback" in each for each in events)


def test_pods_are_given_time_to_stop_and_are_evicted_one_at_a_time(tmp_path):
    cluster = Kubernetes(tmp_path)
    assert cluster.pods["txrocket-broker-a-0"]["terminationGracePeriodSeconds"] >= LINGER_S + 10
    budgets = [each["spec"] for each in cluster.of_kind("PodDisruptionBudget")]
    guarded = [pod for each in budgets for pod in cluster.selected(each["selector"]["matchLabels"])]
    assert sorted(guarded) == sorted(cluster.pods)
    assert {each["maxUnavailable"] for each in budgets} == {1}
