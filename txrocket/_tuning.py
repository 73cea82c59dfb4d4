"""Process-wide settings, for the entry points that own their process."""

import gc


def tune_process() -> None:
    gc.freeze()  # all that was imported lives for good, so collections can leave it alone
    gc.set_threshold(10_000)
    # glibc gives large blocks back to the kernel at once, and so takes page faults on every
    # socket read, until it has seen a larger block freed.
    bytes(4 * 1024 * 1024)
