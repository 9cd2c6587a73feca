"""Stores Slack installations in Redis. They are encrypted, because each holds a workspace's bot token."""

import base64
from collections.abc import Awaitable, Sequence
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from redis.asyncio import Redis

from adapters.contract.protocols import PlatformUnavailableError
from bot.storage.connection import REDIS_ERRORS

INSTALLATIONS_KEY = "tactful:{slack}:installations"
"""Also an input of the encryption key, so changing it makes stored installations unreadable."""


class RedisInstallationStore:
    """The Slack adapter's installation store. An installation lasts until an uninstall, so the key has no TTL."""

    def __init__(self, redis: Redis, secret: str) -> None:
        """Derive the encryption key from `secret`, which must be long and random because no key stretching is used."""
        key = HKDF(SHA256(), length=32, salt=None, info=INSTALLATIONS_KEY.encode()).derive(secret.encode())
        self._fernet = Fernet(base64.urlsafe_b64encode(key))
        self._redis = redis

    async def get(self, key: str) -> str | None:
        ciphertext = await _map_redis_errors(self._redis.hget(INSTALLATIONS_KEY, key))
        try:
            return None if ciphertext is None else self._fernet.decrypt(ciphertext).decode()
        except InvalidToken:
            raise PlatformUnavailableError(
                f"The Slack installation {key} was encrypted with another secret: restore it, or reinstall the app."
            ) from None

    async def put(self, key: str, installation: str) -> None:
        await _map_redis_errors(self._redis.hset(INSTALLATIONS_KEY, key, self._fernet.encrypt(installation.encode())))

    async def delete(self, key: str) -> None:
        await _map_redis_errors(self._redis.hdel(INSTALLATIONS_KEY, key))

    async def list_keys(self) -> Sequence[str]:
        return [key.decode() for key in await _map_redis_errors(self._redis.hkeys(INSTALLATIONS_KEY))]


async def _map_redis_errors(command: Awaitable[Any]) -> Any:
    """Await `command`. Raises `PlatformUnavailableError` for a Redis error, since adapters do not import Redis."""
    try:
        return await command
    except REDIS_ERRORS as error:
        raise PlatformUnavailableError("Redis, which holds Slack's tokens, failed: try again shortly.") from error
