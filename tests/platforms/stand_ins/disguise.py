"""Changes what txrocket gets when it imports a module. Twisted and pytest need the real ones."""

import builtins
from types import ModuleType, SimpleNamespace

_MACOS_TO_TWISTED = SimpleNamespace(
    isLinux=lambda: False, isMacOSX=lambda: True, getType=lambda: "posix"
)


class Altered(ModuleType):
    """A module without the names in `lacks`, and with those in `changes`."""

    def __init__(self, real, lacks="", **changes):
        super().__init__(real.__name__)
        vars(self).update(changes, _real=real, _lacks=set(lacks.split()))

    def __getattr__(self, name):
        if name in self._lacks:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(self._real, name)


def show_to_txrocket(modules):
    """`modules` has None for each that is missing."""
    real_import = builtins.__import__

    def disguised(name, globals=None, locals=None, fromlist=(), level=0):
        importer = (globals or {}).get("__name__") or ""
        if name in modules and importer.partition(".")[0] in ("txrocket", "pytest_txrocket"):
            if modules[name] is None:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return modules[name]
        if (importer, name) == ("twisted.internet.default", "twisted.python.runtime"):
            return SimpleNamespace(platform=_MACOS_TO_TWISTED)  # select, as on both systems
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = disguised
