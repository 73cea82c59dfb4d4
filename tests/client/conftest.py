from tests.support.styles import style

__all__ = ["style"]
