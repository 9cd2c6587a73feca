"""Pattern-based secret redaction, applied to text before it is stored or sent to a model."""

import re

REDACTED = "[secret removed]"

# Every pattern is anchored by a literal and bounded or possessive, so that matching takes linear time.
_KNOWN_CREDENTIAL = re.compile(
    r"""
    -----BEGIN\ [A-Z0-9 ]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----
        (?=(?s:.){0,200}?(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40})                 # Key material must follow
        (?s:.*?)(?:-----END\ [A-Z0-9 ]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----|\Z)
    | https://hooks\.slack\.com/[\w/-]{20,}+
    | https://discord(?:app)?\.com/api/webhooks/[\w/-]{20,}+
    | (?<=[?&])(?:sig|X-(?:Amz|Goog)-Signature)=[\w%+/=-]{30,}+               # Signed links
    | (?<![A-Za-z0-9])(?:(?<!-)|(?<=\ KEY-----)|(?<=\ BLOCK-----))(?:         # At a word's start, or after a key
        sk-(?:ant|proj|svcacct|admin|or)-[\w-]{16,}+ | sk-[A-Za-z0-9]{20,}+   # Anthropic, OpenAI and the like
        | (?:gsk_|xai-|pplx-|hf_|r8_|npm_|ntn_|lin_api_|do[opr]_v1_|shp(?:at|ca|pa|ss)_|sbp_)[A-Za-z0-9]{30,}+
        | [sr]k_(?:live|test)_\w{16,}+ | whsec_\w{24,}+                       # Stripe
        | (?:xox[abcdeoprs]|xapp)[-.][\w.%-]{16,}+                            # Slack
        | gh[pousr]_\w{30,}+ | github_pat_\w{30,}+ | glpat-[\w.-]{20,}+       # GitHub, GitLab
        | (?:AKIA|ASIA)[A-Z0-9]{16}\b                                         # AWS
        | AIza[\w-]{35} | ya29\.[\w.-]{30,}+ | GOCSPX-[\w-]{20,}+             # Google
        | pypi-AgE[\w-]{50,}+ | dckr_pat_[\w-]{20,}+ | hv[sb]\.[\w-]{24,}+    # PyPI, Docker, Vault
        | ATATT3[\w=-]{50,}+ | AGE-SECRET-KEY-1[A-Z0-9]{50,}+                 # Atlassian, age
        | SG\.[\w-]{16,64}+\.[\w-]{16,}+                                      # SendGrid
        | (?<!_)eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]*+                         # JSON web tokens
        | [MNO][\w-]{23,27}+\.[\w-]{6}\.[\w-]{27,}+                           # Discord
        | (?:bot)?\d{8,10}:AA[\w-]{33}                                        # Telegram
    )
    """,
    re.VERBOSE | re.ASCII,
)
_URL_PASSWORD = re.compile(r"(?P<label>://[^\s:/@]{0,100}+:)(?P<value>[^\s/]{3,200})(?=@)")
_LABELED_VALUE = re.compile(
    r"""
    (?P<label>
        (?:
            (?P<password>pass(?:word|wd|phrase|wort)|kennwort|mot\ de\ passe|contraseña|senha|пароль|密码|パスワード)
            | secret(?:[_\ -]?(?:access[_\ -]?)?key)? | (?:api|access|account|private)[_\ -]?key | token
        )
        ["'*]{0,2}+ (?: \ {0,3}(?:=>|:=|[:=：])\*{0,2}\ {0,3} | \ (?:is|ist|lautet|est|es|é):?\ | [是は] )
        | authorization:\ {0,3}(?:bearer|basic|token)\ | bearer\ (?=\S{20})
    )
    (?: (?P<mark>["'`])(?P<quoted>(?:(?!(?P=mark)).){6,200}+)(?=(?P=mark))
        | ["'`]?(?P<value>(?:(?!\[secret\ removed\])[!#-&(-_a-~]){6,}+) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"[<{\[]|\$[{(]|\$[A-Z_]+$|%[(s]|(.)\1+$|(?i:your[_ -])")
_CODE_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(?:\.[A-Za-z_]\w{0,15})+$")
_QUANTITY = re.compile(r"[\d_,.]+(?:-[a-z]+)?")
_WORDS_OR_IDENTIFIER = re.compile(r"[a-z]+(?:[_ -][a-z]+)*|[A-Z]+(?:_[A-Z]+)+")
_MIN_RANDOM_VALUE_CHARS = 20


def redact_secrets(text: str) -> str:
    """Return `text` with `REDACTED` in place of known credential formats, URL passwords and labeled secrets."""
    text = _URL_PASSWORD.sub(_redact_url_password, _KNOWN_CREDENTIAL.sub(REDACTED, text))
    return _LABELED_VALUE.sub(_redact_labeled_value, text)


def _redact_url_password(match: re.Match[str]) -> str:
    return match[0] if _PLACEHOLDER.match(match["value"]) else match["label"] + REDACTED


def _redact_labeled_value(match: re.Match[str]) -> str:
    group = "quoted" if match["quoted"] else "value"
    value = match["quoted"] or match["value"].rstrip(".,;:?)")
    if _PLACEHOLDER.match(value) or not _is_secret(value, match):
        return match[0]
    start = match.start(group) - match.start()
    return match[0][:start] + REDACTED + match[0][start + len(value) :]


def _is_secret(value: str, match: re.Match[str]) -> bool:
    """Return whether `value` is a secret, and not prose ("the token is expired") or code (`get_password()`)."""
    is_password = bool(match["password"])
    if match["quoted"]:
        return is_password or not _WORDS_OR_IDENTIFIER.fullmatch(value)
    if _CODE_EXPRESSION.match(value) or (_QUANTITY.fullmatch(value) and not (is_password and value.isdigit())):
        return False
    is_environment_variable = match["label"].isupper() and match["label"].endswith("=")
    is_random = len(value) >= _MIN_RANDOM_VALUE_CHARS and not _WORDS_OR_IDENTIFIER.fullmatch(value)
    return is_environment_variable or is_random or any(char.isdigit() for char in value)
