"""The containers that deploy/ describes, as plain processes, each at a loopback address of its own.

Commands, variables, confs and ports are those of the files. Only what an engine would provide is
replaced: host names by addresses, 0.0.0.0 and 127.0.0.1 by the container's, mounts by folders.
"""

import json
import os
import random
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import yaml

from tests.support.live import PATIENCE_S, wait_until
from tests.support.programs import program

DEPLOY = Path(__file__).parents[2] / "deploy"
NAMESPACE = "shop"


def dockerfile_stages():
    """Each is a list of instructions, with the text of each."""
    text = re.sub(r"(?m)^#.*\n|\\\n", "", (DEPLOY / "Dockerfile").read_text())
    stages = []
    for word, _, rest in (line.partition(" ") for line in text.splitlines() if line):
        stages += [[]] * (word == "FROM")
        stages[-1].append((word, rest.strip()))
    return stages


class Image:
    def __init__(self):
        last = dict(dockerfile_stages()[-1])
        self.variables = dict(pair.split("=", 1) for pair in shlex.split(last["ENV"]))
        del self.variables["PATH"]
        self.command = json.loads(last["CMD"])
        self.health_check = json.loads(last["HEALTHCHECK"].partition("CMD")[2])
        self.working_folder = last["WORKDIR"]


class Container:
    """`mounts` gives the files of each folder, by name."""

    def __init__(self, host, name, image, command, variables, mounts):
        self._host, self.name = host, name
        self.ip = host.addresses[name]
        self._root = host.folder / name
        self._command, self._variables, self._mounts = command, variables, mounts
        self._folder = self._root
        self._root.mkdir()
        if image == "txrocket":
            ours = Image()
            self._command, self._variables = command or ours.command, ours.variables | variables
            self._folder = self._root / ours.working_folder.lstrip("/")
            assert ours.working_folder in mounts or "console" in self._command, "data would be lost"
            self._folder.mkdir(parents=True)
        for folder, files in mounts.items():
            (path := self._root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
            for file, text in files.items():
                (path / file).write_text(self._local(text))

    def _local(self, text):
        text = re.sub(r"\b(0\.0\.0\.0|127\.0\.0\.1)\b", self.ip, text)
        for folder in self._mounts:
            text = text.replace(folder, f"{self._root}{folder}")
        return re.sub(r"[a-z][\w.-]+(?=:\d{4,5}\b)", lambda m: self._host.addresses[m[0]], text)

    def _invocation(self, command):
        ours = Path(sys.executable).with_name(command[0])
        words = [ours if ours.exists() else program(command[0]), *map(self._local, command[1:])]
        variables = {name: self._local(text) for name, text in self._variables.items()}
        if "TXROCKET_BROKER_IP1" in variables:
            host = variables["TXROCKET_BROKER_IP1"]
            variables["TXROCKET_BROKER_IP1"] = self._host.addresses.get(host, host)
        return {"args": words, "env": variables, "cwd": self._folder}

    def start(self):
        with (self._root / "log").open("ab") as log:
            self.process = subprocess.Popen(
                **self._invocation(self._command), stdout=log, stderr=log, start_new_session=True
            )
        self._host.callback(_end, self.process)

    def run(self, command):
        """As `docker exec` does."""
        invocation = self._invocation(command)
        return subprocess.run(**invocation, capture_output=True, text=True, timeout=PATIENCE_S)

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    @property
    def log(self):
        return (self._root / "log").read_text()

    def get(self, port, path):
        """The status and the text, or None while nothing answers."""
        assert self.process.poll() is None, self.log
        with suppress(OSError), closing(HTTPConnection(self.ip, port, PATIENCE_S)) as connection:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()
        return None

    def wait_for(self, port, path):
        wait_until(lambda: (self.get(port, path) or [0])[0] == 200)


def _end(process):
    if process.poll() is None:
        os.killpg(process.pid, 9)  # HAProxy has a child
        process.wait()


class Host(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._network = "127.{}.{}".format(*random.SystemRandom().sample(range(100, 250), 2))
        self.addresses = {}
        self.containers = {}

    def give_address(self, name):
        self.addresses[name] = f"{self._network}.{len(self.addresses) + 1}"

    def add(self, name, *description):
        self.containers[name] = Container(self, name, *description)

    def start(self):
        for container in self.containers.values():
            container.start()

    def named(self, pattern):
        return [each for name, each in self.containers.items() if re.fullmatch(pattern, name)]


class Compose(Host):
    """`given` is the environment of `docker compose`."""

    def __init__(self, folder, file, **given):
        super().__init__(folder)
        text = (DEPLOY / file).read_text()
        spec = yaml.safe_load(re.sub(r"\$\{(\w+):-(.*?)\}", lambda m: given.get(m[1], m[2]), text))
        self.services = spec["services"]
        for name in self.services:
            self.give_address(name)
        for name, service in self.services.items():
            mounts = {volume.partition(":")[2]: {} for volume in service.get("volumes", ())}
            if secrets := service.get("secrets"):
                mounts["/run/secrets"] = {
                    each: given[spec["secrets"][each]["environment"]] for each in secrets
                }
            variables = service.get("environment", {})
            self.add(name, service["image"], service.get("command"), variables, mounts)

    def check_health(self, name):
        own = self.services[name].get("healthcheck")
        return self.containers[name].run(own["test"][1:] if own else Image().health_check)


class Kubernetes(Host):
    """A Service stands for the first pod that it selects."""

    def __init__(self, folder):
        super().__init__(folder)
        base = DEPLOY / "kubernetes"
        kustomization = yaml.safe_load((base / "kustomization.yaml").read_text())
        self._config_maps = {
            each["name"]: {file: (base / file).read_text() for file in each["files"]}
            for each in kustomization["configMapGenerator"]
        }
        texts = ((base / file).read_text() for file in kustomization["resources"])
        self.objects = [each for text in texts for each in yaml.safe_load_all(text)]
        self.pods, self._labels = {}, {}
        for workload in self.of_kind("StatefulSet") + self.of_kind("Deployment"):
            self._name_pods(workload)
        for service in self.of_kind("Service"):
            self._name_service(service)
        for name, pod in self.pods.items():
            self._add_pod(name, pod)

    def of_kind(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def selected(self, selector):
        return [name for name, labels in self._labels.items() if selector.items() <= labels.items()]

    def _name_pods(self, workload):
        spec = workload["spec"]
        for number in range(spec["replicas"]):
            self.give_address(name := f"{workload['metadata']['name']}-{number}")
            self.pods[name] = spec["template"]["spec"]
            self._labels[name] = dict(spec["template"]["metadata"]["labels"])
            if service := spec.get("serviceName"):
                self._labels[name]["statefulset.kubernetes.io/pod-name"] = name
                self.addresses[f"{name}.{service}"] = self.addresses[name]

    def _name_service(self, service):
        name, pod = service["metadata"]["name"], self.selected(service["spec"]["selector"])[0]
        assert self.addresses.get(name, self.addresses[pod]) == self.addresses[pod]
        assert {each["port"] for each in service["spec"]["ports"]} <= {*self.ports(pod).values()}
        self.addresses[name] = self.addresses[f"{name}.{NAMESPACE}.svc"] = self.addresses[pod]

    def ports(self, pod):
        (container,) = self.pods[pod]["containers"]
        return {each["name"]: each["containerPort"] for each in container["ports"]}

    def _add_pod(self, name, pod):
        def expanded(text):
            return re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)

        (container,) = pod["containers"]
        fields = {"metadata.name": name, "metadata.namespace": NAMESPACE}
        fields["status.podIP"] = self.addresses[name]
        variables = {}
        for each in container.get("env", ()):
            field = each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[each["name"]] = fields[field] if field else expanded(each["value"])
        files = {
            v["name"]: self._config_maps[v["configMap"]["name"]] for v in pod.get("volumes", ())
        }
        mounts = {m["mountPath"]: files.get(m["name"], {}) for m in container["volumeMounts"]}
        self.add(
            name, container["image"], [*map(expanded, container["command"])], variables, mounts
        )

    def probe(self, pod, kind="readinessProbe"):
        """Its port and path."""
        get = self.pods[pod.name]["containers"][0][kind]["httpGet"]
        return self.ports(pod.name)[get["port"]], get["path"]
