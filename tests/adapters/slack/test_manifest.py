import json
from pathlib import Path

from yarl import URL

from adapters.slack.adapter import SlackAdapter
from adapters.slack.config import SlackConfig
from adapters.slack.manifest import SCOPES, build_manifest, build_manifest_json, build_manifest_url
from bot.commands.registry import COMMANDS
from tests.fakes.slack import limits

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


def test_manifest_in_the_docs_is_current():
    expected = build_manifest_json(COMMANDS)
    assert (DOCS_DIRECTORY / "slack-manifest.json").read_text() == expected, (
        "tactful manifest slack > docs/slack-manifest.json"
    )


def test_manifest_url_contains_the_whole_manifest():
    assert json.loads(URL(build_manifest_url(COMMANDS)).query["manifest_json"]) == build_manifest(COMMANDS)


def test_manifest_requests_exactly_the_required_scopes():
    assert set(SCOPES) == limits.ALL_SCOPES


def test_http_manifest_urls_match_the_adapter_routes():
    manifest = build_manifest(COMMANDS, public_url="https://bot.example/")
    urls = {node[field] for node in limits.walk_nodes(manifest) for field in ("url", "request_url") if field in node}
    urls |= set(manifest["oauth_config"]["redirect_urls"])
    routes = SlackAdapter(SlackConfig(signing_secret="s", client_id="1", client_secret="c"), COMMANDS).build_routes()
    assert {f"https://bot.example{route.path}" for route in routes} == urls | {"https://bot.example/slack/install"}
    assert not manifest["settings"]["socket_mode_enabled"]
