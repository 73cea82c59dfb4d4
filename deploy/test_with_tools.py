"""deploy/ as the tools of Docker and Kubernetes judge it. See docs/deployment.md."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from interop.harness.ports import LOOPBACK, free_port
from tests.support.containers import DEPLOY, dockerfile_stages
from tests.support.etcd import Etcd
from tests.support.live import wait_until
from tests.support.programs import program
from tests.support.server import Server

ROOT = DEPLOY.parent


def output_of(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


class ApiServer(Server):
    """It validates and stores what it is given. With no kubelet, nothing runs."""

    def __init__(self, folder, etcd):
        super().__init__(folder)
        self.port, self._etcd = free_port(), etcd
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens").write_text("test,admin,1,system:masters\n")

    def command(self):
        flags = {
            "etcd-servers": self._etcd.endpoints,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "cert-dir": ".",
            "token-auth-file": "tokens",
            "service-account-issuer": "test",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        return [program("kube-apiserver"), *(f"--{flag}={value}" for flag, value in flags.items())]

    def kubectl(self, *words):
        return [
            program("kubectl"),
            f"--kubeconfig={os.devnull}",
            f"--cache-dir={self.folder / 'cache'}",
            f"--server=https://{LOOPBACK}:{self.port}",
            f"--certificate-authority={self.folder / 'apiserver.crt'}",
            "--token=test",
            *words,
        ]


def test_the_dockerfile_has_no_lint():
    assert output_of(program("dockerfile-utils"), "lint", DEPLOY / "Dockerfile").strip() == ""


def test_the_dockerfiles_build_step_gives_the_compiled_loops(tmp_path):
    source, target = tmp_path / "src", tmp_path / "venv"
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    left_out = shutil.ignore_patterns(*(p.removeprefix("**/") for p in patterns if p[:3] == "**/"))
    source.mkdir()
    for name in (pattern[1:] for pattern in patterns if pattern.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=left_out)
        else:
            shutil.copy(ROOT / name, source)
    step = dict(dockerfile_stages()[0])["RUN"]
    step = step.replace("/src", str(source)).replace("/opt/txrocket", str(target))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output_of("sh", "-c", step, cwd=tmp_path, env=os.environ | {"PATH": path})
    shutil.rmtree(source)
    (cache,) = target.glob("lib/*/site-packages/twisted/plugins/dropin.cache")
    assert b"txrocket_plugins" in cache.read_bytes()
    assert "console" in output_of(target / "bin/txrocket", "--help", cwd=tmp_path)


@pytest.mark.parametrize("file", ["compose.yaml", "compose.replicas.yaml"])
def test_compose_accepts_the_file(file):
    command = program("docker-compose"), "-f", DEPLOY / file, "config", "--format=json"
    services = json.loads(output_of(*command))["services"].values()
    (build,) = (service["build"] for service in services if "build" in service)
    assert Path(build["context"], build["dockerfile"]) == DEPLOY / "Dockerfile"


def test_kubernetes_accepts_the_base_under_its_strictest_pod_security(tmp_path):
    with Etcd(tmp_path) as etcd:
        server = ApiServer(tmp_path / "api", etcd.start())
        etcd.callback(server.kill)
        server.start()
        is_ready = server.kubectl("get", "--raw=/readyz")
        wait_until(lambda: subprocess.run(is_ready, capture_output=True).returncode == 0)
        output_of(*server.kubectl("create", "namespace", "shop"))
        level = "pod-security.kubernetes.io/warn=restricted"
        output_of(*server.kubectl("label", "namespace", "shop", level))
        strictly = "--validate=strict", "--warnings-as-errors"
        made = output_of(
            *server.kubectl("apply", "-n=shop", "-k", DEPLOY / "kubernetes", *strictly)
        )
    assert "statefulset.apps/txrocket-broker-a created" in made
