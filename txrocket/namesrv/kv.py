"""The name server's small key-value store, which is all that it keeps on disk."""

from functools import partial
from pathlib import Path

from txrocket._errors import Refusal, StartError
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.disk import make_folders
from txrocket.runtime.errors import StoreUnavailable
from txrocket.runtime.machine import Machine
from txrocket.runtime.state_file import StateFile
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import KvConfig, KvTable
from txrocket.wire.codes import ResponseCode
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

# For each ordered topic, its fixed list of queues, such as "broker-a:4;broker-b:4".
ORDER_NAMESPACE = "ORDER_TOPIC_CONFIG"
MAX_KEYS = 100_000


class KvStore:
    def __init__(self, machine: Machine, path: Path) -> None:
        self._machine = machine
        self._file = StateFile(machine, path, lambda: fastjson.encode(KvConfig(self.namespaces)))
        try:
            saved = self._file.load(KvConfig)
        except OSError as error:
            raise StartError(f"cannot read {path}: {error.strerror}") from None
        self.namespaces: dict[str, dict[str, str]] = saved.config_table if saved else {}

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.GetKvConfig, self._get)
        handlers.add(requests.GetKvNamespace, self._get_namespace)
        handlers.add(requests.PutKvConfig, self._put)
        handlers.add(requests.DeleteKvConfig, self._delete)

    def _get(self, request: requests.GetKvConfig, _: Call) -> Command:
        value = self.namespaces.get(request.namespace, {}).get(request.key)
        if value is None:
            raise Refusal(
                ResponseCode.QUERY_NOT_FOUND,
                f"no key {quoted(request.key)} in namespace {quoted(request.namespace)}",
            )
        return response(value=value)

    def _get_namespace(self, request: requests.GetKvNamespace, _: Call) -> Command:
        if request.namespace not in self.namespaces:
            raise Refusal(ResponseCode.QUERY_NOT_FOUND, f"no namespace {quoted(request.namespace)}")
        return response(self.encode_namespace(request.namespace))

    def encode_namespace(self, namespace: str) -> bytes:
        table = self.namespaces.get(namespace)
        return b"" if table is None else fastjson.encode(KvTable(table))

    async def _put(self, request: requests.PutKvConfig, _: Call) -> Command:
        is_new = request.key not in self.namespaces.get(request.namespace, ())
        if is_new and sum(map(len, self.namespaces.values())) >= MAX_KEYS:
            raise BadRequest(f"a name server keeps at most {MAX_KEYS} keys")
        self.namespaces.setdefault(request.namespace, {})[request.key] = request.value
        return await self._save()

    async def _delete(self, request: requests.DeleteKvConfig, _: Call) -> Command:
        self.namespaces.get(request.namespace, {}).pop(request.key, None)
        return await self._save()

    async def _save(self) -> Command:
        self._file.note_change()
        # Made only now, so that a name server without keys can run in a read-only folder.
        folder = self._file.path.parent
        try:
            await self._machine.saver.run(partial(make_folders, self._machine.disk, folder))
        except OSError as error:
            raise StoreUnavailable(f"cannot create the folder of kvConfigPath: {error}") from None
        await self._file.save()
        return response()

    async def stop(self) -> None:
        await self._file.save_quietly()
