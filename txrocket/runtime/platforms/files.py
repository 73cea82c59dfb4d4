"""This system's files, which `runtime/disk.py` presents as `OsDisk`."""

import sys

if sys.platform == "linux":
    from txrocket.runtime.platforms.linux_files import LinuxDisk as Disk
    from txrocket.runtime.platforms.linux_files import LinuxFile as File
elif sys.platform == "win32":
    from txrocket.runtime.platforms.windows_files import WindowsDisk as Disk
    from txrocket.runtime.platforms.windows_files import WindowsFile as File
else:
    from txrocket.runtime.platforms.posix_files import PosixDisk as Disk
    from txrocket.runtime.platforms.posix_files import PosixFile as File

__all__ = ["Disk", "File"]
