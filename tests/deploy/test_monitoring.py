"""The alert rules and the dashboard, against promtool and the metrics that servers give."""

import json
import re
import subprocess

import yaml
from prometheus_client.parser import text_string_to_metric_families

from interop.harness.ports import free_port
from tests.support.console import fetch
from tests.support.containers import DEPLOY
from tests.support.live import TXROCKET
from tests.support.programs import program
from tests.support.world.replica_set import World
from txrocket.broker.metrics import prometheus
from txrocket.console.metrics import GAUGES

MONITORING = DEPLOY / "monitoring"
ALERTS, RULE_TESTS = MONITORING / "alerts.yml", MONITORING / "alerts.test.yml"
DASHBOARD = MONITORING / "dashboard.json"


def promtool(*words):
    ran = subprocess.run([program("promtool"), *words], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", RULE_TESTS)
    alerts = re.findall(r"alert: (\w+)", ALERTS.read_text())
    assert re.findall(r'alertname="(\w+)"', RULE_TESTS.read_text()) == alerts


def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    assert queries
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(queries)
    ]
    (file := tmp_path / "rules.yml").write_text(
        yaml.dump({"groups": [{"name": "a", "rules": rules}]})
    )
    promtool("check", "rules", file)


def test_every_metric_that_they_name_is_served(tmp_path):
    command = [TXROCKET.with_name("twistd"), "-n", "rocket-namesrv", "--set=listenPort=0"]
    command.append(f"--set=metricsPort={(port := free_port())}")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as namesrv:
        try:
            next(line for line in namesrv.stdout if "listening" in line)
            text = fetch(f"http://127.0.0.1:{port}/metrics").text
        finally:
            namesrv.terminate()
    master = World().start().master()
    families = [*text_string_to_metric_families(text), *prometheus.collect(master.broker)]
    served = {sample.name for family in families for sample in family.samples}
    served |= {f"rocketmq_{name}" for name in GAUGES}
    for file in (ALERTS, DASHBOARD):
        assert set() < set(re.findall(r"(?:txrocket|rocketmq)_\w+", file.read_text())) <= served
