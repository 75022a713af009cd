from tests.support.joining import written

__all__ = ["written"]
