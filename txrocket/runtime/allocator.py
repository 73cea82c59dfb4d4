"""The C library's heap."""


def return_free_memory() -> None:
    """glibc keeps freed blocks that lie below one in use. Other libraries have no such call."""
    import ctypes  # late, as most processes never have a burst

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
