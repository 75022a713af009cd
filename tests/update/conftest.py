from tests.support.locking import archive, signers
from tests.support.updating import lock, nvidia, security, toolkits, update

__all__ = ["archive", "lock", "nvidia", "security", "signers", "toolkits", "update"]
