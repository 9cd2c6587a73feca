"""The operator's settings, read from the environment or `.env`. Each field name determines an environment variable.

docs/settings.md and .env.example are generated from this file: after a change, run `make docs`.
"""

import json
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from dotenv.parser import parse_stream
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from bot.errors import SetupError
from bot.spending.prices import Price
from bot.storage.config import RedisConfig
from memory.domain.retention import RetentionPolicy

ENV_PREFIX = "TACTFUL_"
ENV_FILE = Path(".env")
_ENCODING = "utf-8-sig"
_DEFAULT_RETENTION = RetentionPolicy()


def _build_url_validator(*schemes: str) -> AfterValidator:
    def validate_url(value: str | SecretStr) -> str | SecretStr:
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not re.fullmatch(rf"({'|'.join(schemes)})://\S+", text):
            prefixes = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"it should be a URL that starts with {prefixes}")
        return value

    return AfterValidator(validate_url)


def _validate_token(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    # A token is sent in an HTTP header, and libraries that reject an invalid header include its value in the error.
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("it should have no spaces, line breaks or typographic quotes")
    return SecretStr(text)


def _expand_user(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError("its ~ prefix does not resolve to a home directory") from None


def _split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _parse_json(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def _validate_numeric_ids(values: tuple[str, ...]) -> tuple[str, ...]:
    if not all(value.isdecimal() for value in values):
        raise ValueError("it should be numeric ids separated by commas")
    return values


Token = Annotated[SecretStr, AfterValidator(_validate_token)]
HttpUrlString = Annotated[str, _build_url_validator("https", "http")]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Days = Annotated[int, Field(ge=1, le=36_500)]
ExpandedPath = Annotated[Path, AfterValidator(_expand_user)]
LowercaseValidator = BeforeValidator(lambda value: str(value).strip().lower())


class Settings(BaseSettings):
    """`Settings(...)` reads only the environment, as tests require. `load_settings` also reads `.env`."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_file_encoding=_ENCODING,
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
    )

    # Claude
    anthropic_api_key: Token | None = Field(None, validation_alias="ANTHROPIC_API_KEY")
    """The Claude API key. Without it, `tactful chat` only shows what it recalls, and `tactful serve` does not start."""
    anthropic_base_url: HttpUrlString | None = Field(None, validation_alias="ANTHROPIC_BASE_URL")
    """The URL of an alternative server that implements Claude's Messages API."""
    chat_model: str = "claude-sonnet-5-6"
    """The model that writes replies."""
    other_models: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_list)] = (
        "claude-haiku-5-5",
        "claude-opus-5-5",
    )
    """A comma-separated list of models that workspace admins can select instead of the chat model."""
    memory_model: str = "claude-haiku-5-5"
    """The model that extracts facts from messages and is used by the nightly job."""
    effort: Annotated[Literal["low", "medium", "high", "xhigh", "max"], LowercaseValidator] = "low"
    """The chat model's reasoning effort: low, medium, high, xhigh or max."""
    reply_deadline_seconds: float = Field(180, gt=0, le=3600)
    """The time limit for one reply, including its tool calls."""

    # Slack
    slack_bot_token: Token | None = Field(None, validation_alias="SLACK_BOT_TOKEN")
    """The bot token for a single Slack workspace. It starts with `xoxb-`."""
    slack_app_token: Token | None = Field(None, validation_alias="SLACK_APP_TOKEN")
    """The app-level token for Socket Mode. It starts with `xapp-`."""
    slack_signing_secret: Token | None = Field(None, validation_alias="SLACK_SIGNING_SECRET")
    """The secret that verifies requests that Slack sends over HTTP. Socket Mode does not need it."""
    slack_client_id: str | None = None
    """The app's OAuth client id. Set it and the client secret to let multiple workspaces install the app."""
    slack_client_secret: Token | None = None
    """The app's OAuth client secret."""
    slack_workspaces: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_list)] = ()
    """The comma-separated ids of the workspaces or organizations allowed to install through OAuth, or `*` for all."""
    encryption_key: Token | None = None
    """The key that encrypts stored OAuth tokens. Generate one with `openssl rand -base64 32`."""
    slack_api_url: HttpUrlString | None = None
    """The base URL of the Slack API. Set it for GovSlack or a proxy."""

    # Discord
    discord_token: Token | None = Field(None, validation_alias="DISCORD_TOKEN")
    """The Discord bot token."""
    discord_servers: Annotated[
        tuple[str, ...], NoDecode, BeforeValidator(_split_list), AfterValidator(_validate_numeric_ids)
    ] = ()
    """The comma-separated ids of servers to serve, in addition to those that the application's owner is a member of."""
    discord_shard_count: int | None = Field(None, ge=1)
    """The total number of shards. If unset, the number that Discord recommends is used."""
    discord_shard_ids: Annotated[
        tuple[str, ...], NoDecode, BeforeValidator(_split_list), AfterValidator(_validate_numeric_ids)
    ] = ()
    """The comma-separated ids of the shards that this process connects to. If unset, it connects to all of them."""
    discord_api_url: HttpUrlString | None = None
    """The base URL of the Discord API. Set it to use a proxy."""
    discord_gateway_url: Annotated[str, _build_url_validator("wss", "ws")] | None = None
    """The URL of the Discord gateway. Set it to use a proxy."""

    # Redis
    redis_url: Annotated[SecretStr, _build_url_validator("redis", "rediss", "unix")] | None = Field(
        None, validation_alias="REDIS_URL"
    )
    """The `redis://`, `rediss://` or `unix://` URL of a server or Cluster node. If unset, a private server starts."""
    data_dir: ExpandedPath = Path("~/.local/share/tactful")
    """The directory for the private Redis server's files."""
    redis_connections: int = Field(4, ge=3, le=1000)
    """The connection limit per process and server (one more on a Cluster node). One is reserved for blocking reads."""
    redis_verify_tls: bool = True
    """Whether to verify a `rediss://` server's certificate. Set it to false on Heroku, which uses a self-signed one."""

    # Spending
    user_daily_usd: Dollars = 2
    """The spending cap for each member, in US dollars per UTC day."""
    workspace_daily_usd: Dollars = 25
    """The spending cap for each workspace, in US dollars per UTC day."""
    installation_daily_usd: Dollars = 50
    """The spending cap for all workspaces together, in US dollars per UTC day."""
    user_messages_per_minute: int = Field(20, ge=1)
    """The maximum number of messages that one member can send to the bot per minute."""
    prices: Annotated[dict[str, Price], NoDecode, BeforeValidator(_parse_json)] = Field({})
    """Price overrides in US dollars per million tokens, as JSON: `{"my-model": {"input": 1, "output": 5}}`."""

    # Memory
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    """The embedding model for semantic search. Set it to `none` to use keyword search only."""
    recall_budget_chars: int = Field(4000, ge=0, le=200_000)
    """The maximum number of characters of recalled memory in one prompt."""
    learn_debounce_seconds: float = Field(120, ge=0, le=86_400)
    """The delay between a member's last message and the extraction of facts from their new messages."""
    redact_secrets: bool = True
    """Whether to redact keys, tokens and passwords from a message before it is stored."""
    conversation_days: Days = _DEFAULT_RETENTION.conversation.days
    """How long a conversation is kept after its last message."""
    turn_days: Days = _DEFAULT_RETENTION.turn.days
    """How long a turn (the verbatim text of one message) is kept."""
    fact_days: Days = _DEFAULT_RETENTION.fact.days
    """How long facts are kept after their owner's last message."""
    episode_days: Days = _DEFAULT_RETENTION.episode.days
    """How long episodes are kept after their owner's last message."""
    summary_days: Days = _DEFAULT_RETENTION.summary.days
    """How long summaries are kept after their owner's last message."""
    profile_days: Days = _DEFAULT_RETENTION.profile.days
    """How long a profile is kept after its owner's last message."""
    erase_grace_days: int = Field(7, ge=0, le=365)
    """The delay before memory is erased after the app is uninstalled or a member is deactivated."""
    nightly_hour: int = Field(3, ge=0, le=23)
    """The hour, in UTC, at which the nightly job starts."""

    # Tools
    mcp_config: ExpandedPath | None = None
    """The path of a JSON file that lists MCP servers under `mcpServers`."""
    approval_seconds: float = Field(300, gt=0, le=3600)
    """How long a tool call waits for the user's approval. This time does not count toward the reply deadline."""

    # Process
    port: int = Field(8080, ge=0, le=65_535, validation_alias="PORT")
    """The port on which `tactful serve` handles `/healthz`, `/readyz`, `/metrics` and Slack's HTTP requests."""
    host: str = "0.0.0.0"
    """The address that `tactful serve` listens on."""
    metrics_token: Token | None = None
    """The bearer token that `/metrics` requires. If unset, `/metrics` is disabled."""
    concurrency: int = Field(200, ge=1, le=10_000)
    """The maximum number of conversations that one process handles concurrently."""
    lease_seconds: float = Field(10, ge=1, le=600)
    """The delay before a crashed or hung process's conversations are taken over. The nightly job waits twice this."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], LowercaseValidator] = "info"
    """The log level: debug, info, warning or error. Message text is never logged."""
    log_format: Annotated[Literal["auto", "text", "json"], LowercaseValidator] = "auto"
    """The log format: text, json or auto, which selects text on a terminal and json otherwise."""

    @property
    def redis_config(self) -> RedisConfig:
        return RedisConfig(
            url=self.redis_url.get_secret_value() if self.redis_url else None,
            data_dir=self.data_dir,
            max_connections=self.redis_connections,
            verify_tls=self.redis_verify_tls,
        )

    @property
    def retention(self) -> RetentionPolicy:
        return RetentionPolicy(
            conversation=timedelta(days=self.conversation_days),
            turn=timedelta(days=self.turn_days),
            fact=timedelta(days=self.fact_days),
            episode=timedelta(days=self.episode_days),
            summary=timedelta(days=self.summary_days),
            profile=timedelta(days=self.profile_days),
        )


def get_env_var_name(field: str) -> str:
    """Return the name of the environment variable that sets `field` of `Settings`."""
    return str(Settings.model_fields[field].validation_alias or ENV_PREFIX + field.upper())


def read_env_file(env_file: Path = ENV_FILE) -> dict[str, str | None]:
    """Return the variables in `env_file`, or none if it does not exist.

    Raises `SetupError` for a malformed line. python-dotenv would skip it, which could leave a cap or a key unset.
    """
    if not env_file.is_file():
        return {}
    with env_file.open(encoding=_ENCODING) as lines:
        bindings = list(parse_stream(lines))
    for binding in bindings:
        if binding.error:
            text, line_number = binding.original
            # The parser reports the number of the first blank line before the statement.
            line_number += text.removesuffix(text.lstrip()).count("\n")
            raise SetupError(f"Line {line_number} of {env_file} cannot be read; use NAME=value, and close any quotes.")
    return {binding.key: binding.value for binding in bindings if binding.key}


def load_settings(env_file: Path = ENV_FILE) -> Settings:
    """Return the settings. The environment overrides `env_file`. Raises `SetupError` for the first invalid value."""
    try:
        read_env_file(env_file)
        return Settings(_env_file=env_file)  # type: ignore[call-arg]  # mypy takes only the fields for arguments
    except UnicodeDecodeError:
        raise SetupError(f"{env_file} is not UTF-8 text; save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{env_file} cannot be read ({error.strerror}); check its permissions.") from None
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        name = str(first_error["loc"][0])
        name = get_env_var_name(name) if name in Settings.model_fields else name
        reason = first_error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise SetupError(f"{name} is not valid ({reason}); correct it in the environment or {env_file}.") from None
