"""`txrocket up` as a real process, and a blocking client for it."""

import itertools
import re
import select
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.broker import Operations
from txrocket.remoting.dispatch import answer
from txrocket.remoting.frame_decoder import FrameDecoder
from txrocket.wire import fastjson
from txrocket.wire.addresses import split_address
from txrocket.wire.frames import RESPONSE, encode_frame
from txrocket.wire.replica_status import ReplicaStatus
from txrocket.wire.requests import GetReplicaStatus
from txrocket.wire.signing import sign

TXROCKET = Path(sys.executable).parent / "txrocket"
PATIENCE_S = 120


class LiveBroker(ExitStack):
    """Keeps its data in `data` and its log in `log`, through any number of starts."""

    def __init__(self, data, log, max_open_files=None, **keys):
        super().__init__()
        self.store = Path(data) / "store"
        self.log = Path(log)
        self._max_open_files = max_open_files
        self.command = [TXROCKET, "up", "--data", data, "--port", "0", "--broker-port", "0"]
        self.command += [f"--set={key}={value}" for key, value in keys.items()]
        self.process = None
        self.callback(self.kill)

    def start(self):
        """Returns the seconds until it was ready."""
        started = time.perf_counter()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=subprocess.PIPE, stderr=log, preexec_fn=self._limit
            )
        with self.process.stdout as output:
            line = output.readline().decode()
        ready = re.search(r"namesrv=(\S+) broker=(\S+)(?: console=(\S+))?", line)
        assert ready, self.log.read_text()
        self.namesrv, self.address, self.console = ready.groups()
        return time.perf_counter() - started

    def _limit(self):
        if self._max_open_files:
            import resource  # which Windows lacks, where other tests import this module

            resource.setrlimit(resource.RLIMIT_NOFILE, (self._max_open_files,) * 2)

    def connect(self):
        return self.enter_context(LiveClient(self.address))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0
        assert "Traceback" not in self.log.read_text()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class LiveClient(Operations, ExitStack):
    def __init__(self, address, credentials=None, authority=None):
        super().__init__()
        self._credentials = credentials
        self._socket = self.enter_context(socket.create_connection(split_address(address)))
        self._socket.settimeout(PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if authority:
            context, (host, _) = (
                ssl.create_default_context(cafile=authority),
                split_address(address),
            )
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the tests' certificates are minimal
            self._socket = self.enter_context(
                context.wrap_socket(self._socket, server_hostname=host)
            )
        self._decoder = FrameDecoder()
        self._opaques = itertools.count()

    def call(self, request, body=b""):
        (reply,) = self.call_all([(request, body)])
        return reply

    def call_all(self, requests):
        """Sends them at once, and returns the replies in the same order."""
        opaques = self.begin_all(requests)
        replies = {}
        while len(replies) < len(opaques):
            replies |= {reply.opaque: reply for reply in self.receive()}
        return [replies[opaque] for opaque in opaques]

    def begin_all(self, requests):
        commands = [sign(request.command(body), self._credentials) for request, body in requests]
        for command in commands:
            command.opaque = next(self._opaques)
        self._socket.sendall(b"".join(map(encode_frame, commands)))
        return [command.opaque for command in commands]

    def await_request(self, code):
        while True:
            for command in self._decoder.feed(self._socket.recv(1024 * 1024)):
                if command.code == code:
                    return command

    def count_requests(self, code):
        """Of those that have arrived and are unread."""
        data, poller = b"", select.poll()
        poller.register(self._socket, select.POLLIN)
        while poller.poll(0) and (more := self._socket.recv(65536)):
            data += more
        commands = self._decoder.feed(data)
        return sum(command.code == code and not command.flag & RESPONSE for command in commands)

    def answer(self, request, reply):
        self._socket.sendall(answer(request, reply))

    def receive(self):
        if not (data := self._socket.recv(1024 * 1024)):
            raise ConnectionResetError("the broker closed the connection")
        return [command for command in self._decoder.feed(data) if command.flag & RESPONSE]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def replica_status(address):
    with LiveClient(address) as client:
        return fastjson.decode(client.ok(GetReplicaStatus()).body, ReplicaStatus)
