"""The keys of broker.conf that govern the store."""

import re
from pathlib import Path

import attrs

from txrocket.settings import values
from txrocket.settings.schema import Config, setting
from txrocket.settings.server import DATA_FOLDER

QUEUE_ENTRY_BYTES = 20
_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000}


def _log_folder(text: str) -> Path | None:
    if "," in text:
        raise ValueError("one folder, as txrocket does not spread its log over several")
    return values.optional_path(text)


def _queue_file_bytes(text: str) -> int:
    return -(-values.integer(1)(text) // QUEUE_ENTRY_BYTES) * QUEUE_ENTRY_BYTES


def _hours(text: str) -> tuple[int, ...]:
    try:
        return tuple(values.integer(0, 23)(hour.strip()) for hour in text.split(";") if hour)
    except ValueError:
        raise ValueError("hours from 00 to 23, joined by ;") from None


def _show_hours(hours: tuple[int, ...]) -> str:
    return ";".join(f"{hour:02}" for hour in hours)


def _percent(text: str) -> int:
    # Apache's JVM properties of the same names take a fraction.
    if re.fullmatch(r"0?\.[0-9]+", text):
        return round(float(text) * 100)
    return values.integer(1, 100)(text)


def _delays_ms(text: str) -> tuple[int, ...]:
    words = text.lower().split()
    if not words or not all(re.fullmatch(r"[0-9]{1,9}[smhd]", word) for word in words):
        raise ValueError("durations such as 1s 5m 2h 1d, joined by spaces")
    return tuple(int(word[:-1]) * _UNIT_MS[word[-1]] for word in words)


def _show_delays(delays_ms: tuple[int, ...]) -> str:
    return " ".join(
        next(f"{delay // ms}{unit}" for unit, ms in _UNIT_MS.items() if delay % ms == 0)
        for delay in delays_ms
    )


@attrs.define(kw_only=True, slots=False)
class StoreConfig(Config):
    root: Path = setting("storePathRootDir", values.path, f"{DATA_FOLDER}/store")
    separate_log_folder: Path | None = setting("storePathCommitLog", _log_folder, "")

    log_file_bytes: int = setting("mappedFileSizeCommitLog", values.integer(1024), "1073741824")
    queue_file_bytes: int = setting("mappedFileSizeConsumeQueue", _queue_file_bytes, "6000000")
    index_enabled: bool = setting("messageIndexEnable", values.boolean, "true")
    index_slots: int = setting("maxHashSlotNum", values.integer(1, 100_000_000), "5000000")
    index_entries: int = setting("maxIndexNum", values.integer(2, 100_000_000), "20000000")

    flush_type: str = setting(
        "flushDiskType", values.one_of("SYNC_FLUSH", "ASYNC_FLUSH"), "SYNC_FLUSH"
    )
    flush_timeout_ms: int = setting("syncFlushTimeout", values.integer(1), "5000")
    flush_interval_ms: int = setting("flushIntervalCommitLog", values.integer(1), "500")

    retention_hours: int = setting("fileReservedTime", values.integer(), "72")
    delete_hours: tuple[int, ...] = setting("deleteWhen", _hours, "04", _show_hours)
    clean_interval_ms: int = setting("cleanResourceInterval", values.integer(1), "10000")
    clean_forcibly: bool = setting("cleanFileForciblyEnable", values.boolean, "true")
    expire_percent: int = setting("diskMaxUsedSpaceRatio", _percent, "75")
    force_percent: int = setting("diskSpaceCleanForciblyRatio", _percent, "85")
    refuse_percent: int = setting("diskSpaceWarningLevelRatio", _percent, "90")
    # Above 0, this judges the disk in place of the three percentages.
    min_free_bytes: int = setting("diskMinFreeBytes", values.integer(0, 2**62), "0")

    delay_levels_ms: tuple[int, ...] = setting(
        "messageDelayLevel",
        _delays_ms,
        "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
        _show_delays,
    )

    @property
    def log_folder(self) -> Path:
        return self.separate_log_folder or self.root / "commitlog"

    @property
    def queue_folder(self) -> Path:
        return self.root / "consumequeue"

    @property
    def index_folder(self) -> Path:
        return self.root / "index"

    @property
    def state_folder(self) -> Path:
        return self.root / "config"

    @property
    def sync_flush(self) -> bool:
        return self.flush_type == "SYNC_FLUSH"

    def delay_ms(self, level: int) -> int:
        """A level beyond the last waits as long as the last."""
        return self.delay_levels_ms[min(level, len(self.delay_levels_ms)) - 1]
