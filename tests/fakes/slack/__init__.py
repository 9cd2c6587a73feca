"""A strict fake Slack server on loopback, for the real SDK to call."""

from tests.fakes.slack.driver import SlackDriver

__all__ = ["SlackDriver"]
