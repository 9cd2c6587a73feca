import json
from datetime import timedelta
from pathlib import Path

import pytest

from bot.errors import SetupError
from bot.settings import Settings, get_env_var_name, load_settings
from memory.domain.retention import RetentionPolicy
from scripts import settings_reference
from scripts.settings_reference import ROOT


@pytest.fixture
def load_env_file(tmp_path):
    def load_env_file(content):
        (tmp_path / ".env").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(tmp_path / ".env")

    return load_env_file


@pytest.mark.parametrize(
    "content",
    [
        "ANTHROPIC_API_KEY=sk-1\nTACTFUL_EFFORT=high",
        "\ufeffANTHROPIC_API_KEY=sk-1\r\nTACTFUL_EFFORT=high\r\n",
        "export ANTHROPIC_API_KEY=\"sk-1\"\nexport TACTFUL_EFFORT='high'\n",
        "# mine\n\n ANTHROPIC_API_KEY = sk-1  # work\ntactful_effort=HIGH\nEDITOR=vi\n",
        'ANTHROPIC_API_KEY=" sk-1 "\nTACTFUL_EFFORT=high\nREDIS_URL=\nPORT=""\n',
    ],
)
def test_env_file_syntax_and_encoding_variants_are_accepted(load_env_file, content):
    assert load_env_file(content) == Settings(anthropic_api_key="sk-1", effort="high")


def test_the_environment_overrides_the_file_unless_its_value_is_empty(load_env_file, monkeypatch):
    monkeypatch.setenv("PORT", "1")
    monkeypatch.setenv("TACTFUL_CHAT_MODEL", "")
    settings = load_env_file("PORT=2\nTACTFUL_CHAT_MODEL=mine")
    assert (settings.port, settings.chat_model) == (1, "mine")


def test_lists_retention_and_paths_are_parsed(load_env_file):
    settings = load_env_file("TACTFUL_DISCORD_SERVERS=1234567890123456789, 2\nTACTFUL_TURN_DAYS=30")
    assert settings.discord_servers == ("1234567890123456789", "2")
    assert settings.retention == RetentionPolicy(turn=timedelta(days=30))
    assert settings.data_dir.is_relative_to(Path.home())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("PORT=hunter2", "PORT is not valid (it should be a valid integer"),
        ("TACTFUL_USER_DAILY_USD=-1", "TACTFUL_USER_DAILY_USD is not valid (it should be greater than or equal to 0"),
        ("TACTFUL_USER_DAILY_USD=nan", "TACTFUL_USER_DAILY_USD is not valid"),
        ("REDIS_URL=:hunter2@host", "REDIS_URL is not valid (it should be a URL that starts with redis://"),
        ("SLACK_BOT_TOKEN=“hunter2”", "SLACK_BOT_TOKEN is not valid (it should have no spaces"),
        ("TACTFUL_DISCORD_SERVERS=My Server", "TACTFUL_DISCORD_SERVERS is not valid (it should be numeric ids"),
        ("TACTFUL_DATA_DIR=~hunter2/data", "TACTFUL_DATA_DIR is not valid"),
        ("PORT=1".encode("utf-16"), "is not UTF-8 text"),
        ('PORT=1\n\nANTHROPIC_API_KEY="hunter2\n', "Line 3 of"),
        ("TACTFUL_USER_DAILY_USD: 1", "Line 1 of"),
    ],
)
def test_an_error_names_the_invalid_setting_and_omits_its_value(load_env_file, line, expected):
    with pytest.raises(SetupError) as raised:
        load_env_file(line)
    assert expected in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_printing_the_settings_shows_no_secret():
    secrets = [name for name in Settings.model_fields if name.endswith(("_key", "_token", "_secret"))]
    assert "hunter2" not in repr(Settings(redis_url="redis://:hunter2@host", **dict.fromkeys(secrets, "hunter2")))


@pytest.mark.parametrize("name", settings_reference.RENDERERS_BY_PATH)
def test_the_generated_references_are_current(name):
    assert (ROOT / name).read_text() == settings_reference.RENDERERS_BY_PATH[name](), "Run `make docs`."


def test_every_setting_is_listed_and_described():
    assert [field for group in settings_reference.list_sections().values() for field in group] == [
        *Settings.model_fields
    ]
    assert all(field.description for field in Settings.model_fields.values())


def test_the_example_holds_the_defaults_even_when_uncommented(load_env_file):
    assert load_env_file(settings_reference.render_env_example()) == Settings()
    assert load_env_file(settings_reference.render_env_example().replace("# TACTFUL_", "TACTFUL_")) == Settings()


def test_app_json_lists_only_existing_settings():
    assert set(json.loads((ROOT / "app.json").read_text())["env"]) <= set(map(get_env_var_name, Settings.model_fields))
