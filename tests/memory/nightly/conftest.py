import pytest

from tests.support.nightly_harness import NightlyHarness


@pytest.fixture
def harness(redis):
    return NightlyHarness(redis)
