import pytest
from redis.exceptions import SlotNotCoveredError

from adapters.contract.protocols import PlatformUnavailableError
from bot.platform_state.installations import RedisInstallationStore


async def test_cluster_error_is_raised_as_platform_unavailable(redis, monkeypatch):
    async def raise_cluster_error(*arguments, **options):
        raise SlotNotCoveredError

    with monkeypatch.context() as patch:
        patch.setattr(redis, "execute_command", raise_cluster_error)
        with pytest.raises(PlatformUnavailableError):
            await RedisInstallationStore(redis, "a long and random secret").get("T1")
