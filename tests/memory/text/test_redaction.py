"""Keys are concatenated from fragments, so that secret scanners do not flag this file."""

import pytest

from memory.text.redaction import REDACTED, redact_secrets

RANDOM_TEXT = "q7Zk2Lw9Xv4Nc8Rb1Ty6Hm3Pd5Jf0Gs" * 4
RANDOM_UPPERCASE = RANDOM_TEXT.upper()
BEGIN, END = ("-----" + word + " RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
KEYS = {
    "anthropic": "sk-" + "ant-api03-" + RANDOM_TEXT[:90] + "-AA",
    "openai": "sk-" + "proj-" + RANDOM_TEXT[:40] + "_" + RANDOM_TEXT[:40],
    "groq": "gsk" + "_" + RANDOM_TEXT[:52],
    "hugging face": "hf" + "_" + RANDOM_TEXT[:34],
    "stripe": "sk_" + "live_" + RANDOM_TEXT[:24],
    "slack bot": "xox" + "b-1234567890-1234567890123-" + RANDOM_TEXT[:24],
    "slack app": "xa" + "pp-1-A0123456789-1234567890123-" + RANDOM_TEXT[:64],
    "slack webhook": "https://hooks." + "slack.com/services/T0001/B0001/" + RANDOM_TEXT[:24],
    "discord": "M" + RANDOM_TEXT[:25] + "." + RANDOM_TEXT[:6] + "." + RANDOM_TEXT[:38],
    "github": "gh" + "p_" + RANDOM_TEXT[:36],
    "github fine-grained": "github_" + "pat_" + RANDOM_TEXT[:22] + "_" + RANDOM_TEXT[:59],
    "gitlab": "gl" + "pat-" + RANDOM_TEXT[:20],
    "aws": "AK" + "IA" + RANDOM_UPPERCASE[:16],
    "google": "AI" + "za" + RANDOM_TEXT[:35],
    "npm": "npm" + "_" + RANDOM_TEXT[:36],
    "pypi": "pypi" + "-AgE" + RANDOM_TEXT[:80],
    "vault": "hv" + "s." + RANDOM_TEXT[:40],
    "age": "AGE-SECRET" + "-KEY-1" + RANDOM_UPPERCASE[:58],
    "telegram": "123456789" + ":AA" + RANDOM_TEXT[:33],
    "json web token": "ey" + "J" + RANDOM_TEXT[:30] + ".ey" + "J" + RANDOM_TEXT[:60] + "." + RANDOM_TEXT[:43],
    "private key": f"{BEGIN}\n{RANDOM_TEXT[:64]}\n{RANDOM_TEXT[:20]}==\n{END}",
    "private key in JSON": rf"{BEGIN}\n{RANDOM_TEXT[:64]}\n{END}",
    "encrypted private key": (
        f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{RANDOM_UPPERCASE[:32]}\n\n{RANDOM_TEXT}\n{END}"
    ),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("template", ["Why does {} fail?", "KEY={}\nPORT=80", '{{"key": "{}"}}', "`{}`", "密钥{}不对"])
def test_key_is_redacted_and_surrounding_text_is_kept(key, template):
    assert redact_secrets(template.format(key)) == template.format(REDACTED)


def test_truncated_private_key_is_redacted():
    assert redact_secrets(f"Here: {BEGIN}\n{RANDOM_TEXT}\n{RANDOM_TEXT[:9]}") == f"Here: {REDACTED}"


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("my password is {}.", "hunter22"),
        ("my password is {}", "$ecr3t!!x"),
        ("the wifi password is {}, by the way", "48213377"),
        ("**Password:** {}", "Tr0ub4dor&3"),
        ('password = "{}"', "correct horse battery staple"),
        ("{{'api_key': '{}'}}", RANDOM_TEXT[:32]),
        ("DB_PASSWORD={}", "swordfish"),
        ("aws_secret_access_key = {}", RANDOM_TEXT[:20] + "/" + RANDOM_TEXT[:19]),
        ("AccountKey={}", RANDOM_TEXT[:86] + "=="),
        ("curl -H 'Authorization: Bearer {}' localhost", RANDOM_TEXT[:40]),
        ("postgres://app:{}@db.example/main", "sword@fish"),
        ("redis://:{}@cache.example:6379", "swordfish"),
        ("https://files.example/a.csv?{}&se=2027", "sig=" + RANDOM_TEXT[:44]),
        ("Mein Passwort ist {}", "Sommer2027"),
        ("mon mot de passe est {}", "soleil123"),
        ("Mi contraseña es {}", "gato2027"),
        ("пароль: {}", "qwerty123"),
        ("我的密码是{}，别忘了", "abc12345"),
    ],
)
def test_labeled_secret_is_redacted_idempotently(template, secret):
    redacted = redact_secrets(template.format(secret))
    assert redacted == template.format(REDACTED)
    assert redact_secrets(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "The token is expired, and my password is too short.",
        "The secret is well-kept-and-never-written-down.",
        "Each token is 128-bit, and a password is 12-character.",
        "max_token = 100000",
        "password = get_password(user2)",
        "token = response.headers['x-token-v2']",
        "token = settings.oauth2_token",
        "self.access_key = access_key_from_environment",
        "password: Optional[str] = None",
        '{"token": "access_token", "secret": "<your secret here>"}',
        'api_key = "YOUR_API_KEY"',
        "PASSWORD=${DB_PASSWORD} API_KEY=$API_KEY TOKEN=********",
        "postgres://app:${PASSWORD}@db.example/main",
        "See http://localhost:8080/users/@ana and git@example.com:team/repo.git",
        "Commit 3f786850e387550fdab836ed7e6dc881de23001b, request 123e4567-e89b-12d3-a456-426614174000",
        "task-management-and-risk-assessment-framework, sk-learn, hf_hub_download, npm_config_cache",
        f"Why does my file start with {BEGIN} and not with OPENSSH? It worked yesterday.",
        "Mein Passwort ist abgelaufen. 我的密码是多少？",
    ],
)
def test_prose_and_code_are_unchanged(text):
    assert redact_secrets(text) == text


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "fragment",
    [
        BEGIN,
        "eyJ_",
        "eyJ-",
        "eyJaaaaaaaa.",
        "://a:",
        "://a:b",
        "token=",
        "password:'",
        "_M",
        "SG._",
        "bearer ",
        "1",
        " ",
    ],
)
def test_repetitive_text_is_redacted_in_linear_time(fragment):
    """A quadratic pattern would take minutes on this input."""
    assert redact_secrets(fragment * (400_000 // len(fragment)) + " " + KEYS["aws"]).endswith(REDACTED)
