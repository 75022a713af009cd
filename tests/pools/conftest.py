from tests.support.joining import trained

__all__ = ["trained"]
