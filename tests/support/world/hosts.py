"""Processes that share one line of time, and the network between them."""

import heapq
import itertools
from types import SimpleNamespace

from twisted.internet.address import IPv4Address
from twisted.internet.defer import Deferred, execute
from twisted.internet.error import ConnectionDone, ConnectionRefusedError, TimeoutError
from twisted.python.failure import Failure

from tests.support.machine import START_S


class _Call:
    __slots__ = ("arguments", "function", "process", "time_s")

    def __init__(self, time_s, process, function, arguments):
        self.time_s, self.process = time_s, process
        self.function, self.arguments = function, arguments

    def getTime(self):
        return self.time_s

    def cancel(self):
        self.function = None

    def active(self):
        return self.function is not None


class Network:
    """It also keeps the time. A partition holds bytes back, as TCP does, and loses none."""

    def __init__(self, random):
        self.random = random
        self.now_s = float(START_S)
        self.listeners = {}  # by ip: its process, and what builds a protocol
        self.silent_ips = set()  # of hosts that are off, and so refuse nothing
        self._cuts = set()
        self._held = []
        self._calls = []
        self._order = itertools.count()

    def schedule(self, call):
        heapq.heappush(self._calls, (call.time_s, next(self._order), call))
        return call

    def advance(self, seconds, until=None):
        """Whether `until` has come true."""
        end_s, calls = self.now_s + seconds, self._calls
        while not (until and until()):
            if not calls or calls[0][0] > end_s:
                self.now_s = end_s
                return False
            time_s, _, call = heapq.heappop(calls)
            if call.function is None or call.process.is_dead:
                continue
            self.now_s = max(time_s, self.now_s)
            if call.process.missed is not None:
                call.process.missed.append(call)
            else:
                function, call.function = call.function, None
                function(*call.arguments)
        return True

    def latency_s(self):
        chance = self.random.random()
        return 0.0002 + chance * (0.002 if chance < 0.98 else 0.05)

    def cut(self, ip, *others):
        self._cuts |= {pair for other in others for pair in ((ip, other), (other, ip))}

    def reaches(self, ip, other):
        return (ip, other) not in self._cuts

    def heal(self):
        self._cuts.clear()
        held, self._held = self._held, []
        for socket in held:
            socket.carry()

    def hold(self, socket):
        if socket not in self._held:
            self._held.append(socket)


class Process:
    """The reactor of one process."""

    def __init__(self, network, ip):
        self.network, self.ip = network, ip
        self.is_dead = False
        self.missed = None  # the calls that fell due, while it is paused
        self.sockets = {}

    def seconds(self):
        return self.network.now_s

    def callLater(self, delay_s, function, *arguments):
        network = self.network
        return network.schedule(_Call(network.now_s + delay_s, self, function, arguments))

    def pause(self):
        self.missed = self.missed or []

    def resume(self):
        missed, self.missed = self.missed or (), None
        for call in missed:
            self.network.schedule(call)

    def listen(self, build):
        self.network.listeners[self.ip] = self, build
        self.network.silent_ips.discard(self.ip)

    def die(self, silently=False):
        """Silently, as in a power cut, it closes no connection."""
        self.is_dead = True
        if self.network.listeners.get(self.ip, [None])[0] is self:
            del self.network.listeners[self.ip]
        if silently:
            self.network.silent_ips.add(self.ip)
        for socket in list(self.sockets):
            socket.end(tells_peer=not silently)

    def connectTCP(self, host, port, factory, timeout=30, bindAddress=None):
        network, deadline_s = self.network, self.seconds() + timeout

        def attempt():
            nonlocal call
            if network.reaches(self.ip, host) and host not in network.silent_ips:
                if host not in network.listeners:
                    factory.clientConnectionFailed(None, Failure(ConnectionRefusedError()))
                    return
                server, build = network.listeners[host]
                ours, theirs = _Socket(self), _Socket(server)
                ours.peer, theirs.peer = theirs, ours
                server.callLater(0, lambda: theirs.attach(build()))
                ours.attach(factory.buildProtocol(None))
            elif self.seconds() + 1 > deadline_s:
                factory.clientConnectionFailed(None, Failure(TimeoutError()))
            else:
                call = self.callLater(1, attempt)

        call = self.callLater(network.latency_s(), attempt)
        connector = SimpleNamespace(stopConnecting=lambda: call.cancel(), getDestination=tuple)
        factory.startedConnecting(connector)
        return connector


class _Socket:
    def __init__(self, process):
        self.process, self.protocol = process, None
        self._unsent, self._unread = [], []  # None stands for the end
        self._arrival_s = 0
        self._is_open = self._is_reading = True
        process.sockets[self] = None

    def attach(self, protocol):
        self.protocol = protocol
        protocol.makeConnection(self)
        self._read()

    def getHost(self):
        return IPv4Address("TCP", self.process.ip, 10911)

    def getPeer(self):
        return self.peer.getHost()

    def write(self, data):
        if self._is_open:
            self._unsent.append(bytes(data))
            self.carry()

    def carry(self):
        network, target = self.process.network, self.peer.process
        if not network.reaches(self.process.ip, target.ip):
            network.hold(self)
        elif not target.is_dead:
            self._arrival_s = max(self._arrival_s, network.now_s + network.latency_s())
            unsent, self._unsent = self._unsent, []
            network.schedule(_Call(self._arrival_s, target, self.peer.arrive, (unsent,)))
        elif target.ip not in network.silent_ips:  # its host answers with a reset
            self.process.callLater(network.latency_s(), self.arrive, [None])

    def arrive(self, pieces):
        self._unread += pieces
        self._read()

    def _read(self):
        while self._unread and self._is_open and self._is_reading and self.protocol:
            if (data := self._unread.pop(0)) is None:
                self.end(tells_peer=False)
            else:
                self.protocol.dataReceived(data)

    def end(self, tells_peer=True):
        if self._is_open:
            self._is_open = False
            del self.process.sockets[self]
            if tells_peer:
                self._unsent.append(None)
                self.carry()
            if self.protocol:
                self.process.callLater(0, self.protocol.connectionLost, Failure(ConnectionDone()))

    loseConnection = abortConnection = end

    def pauseProducing(self):
        self._is_reading = False

    def resumeProducing(self):
        self._is_reading = True
        self.process.callLater(0, self._read)

    def registerProducer(self, producer, streaming):
        pass

    def unregisterProducer(self):
        pass


class TimedWorker:
    """Its jobs take a while, and run in order. An outcome is heard of a little after that."""

    def __init__(self, process):
        self._process = process
        self._free_s = 0

    def run(self, job):
        process, done = self._process, Deferred()
        self._free_s = max(self._free_s, process.seconds()) + process.network.latency_s()
        process.callLater(self._free_s - process.seconds(), self._do, job, done)
        return done

    def _do(self, job, done):
        execute(job).addBoth(lambda outcome: self._process.callLater(1e-4, done.callback, outcome))

    def stop(self):
        pass
