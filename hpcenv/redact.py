"""Remove credentials, and names that identify the user, from text."""

import contextlib
import os
import pwd
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

SECRET_NAME = (
    r"(?:token(?!s|iz)|secret|passw(?:or)?d|passphrase|credential|api[-_]?key|(?:access|private|account)[-_]?key"
    r"|[-_](?:key|pass|pat|auth|jwt)(?![a-z])|_pwd)"
)


def without_credentials(text: str) -> str:
    """Remove the user, password and conda token from each URL. ssh's user and `${VARIABLES}` are kept."""
    text = re.sub(r"(?<=://)(?<!ssh://)(?!(?:[\w.-]+:)?(?:\$\{\w+\}:?)+@)[^/\s\"]*@", "", text)
    text = re.sub(
        r"(?i)([?&][\w-]*(token|signature|sig|secret|password|credential|key)=)(?!\$)[^&#\s\"']+", r"\1", text
    )
    return re.sub(r"(://[^/\s\"]+)/t/(?!\$)[^/\s\"]+", r"\1", text)


def credentials_among(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables with a password in a URL, or with a secret's name and a value that is no flag, number or path."""
    credentials = {}
    for name, value in variables.items():
        is_harmless = re.fullmatch(r"(?i)[/~].*|\d{0,5}|true|false|yes|no|on|off", value)
        if without_credentials(value) != value or (re.search(SECRET_NAME, name, re.IGNORECASE) and not is_harmless):
            credentials[name] = value
    return credentials


HIDDEN = "<hidden>"

_VALUE = r"""(?!<hidden>)(?:"[^"\n]*"|'[^'\n]*'|[^\s'"]+|['"]\S*)"""
_SECRETS = {
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)": HIDDEN,
    # A log's tail may begin inside a key.
    r"(?m)(?:^[A-Za-z0-9+/=]+\n){1,100}-----END [A-Z ]*PRIVATE KEY-----": HIDDEN,
    r"(?<=://)[^\s/]+@": f"{HIDDEN}@",
    # Signed links, conda's channel tokens and chat webhooks.
    r"""(://[^\s?'"]+\?)[^\s'"]+""": rf"\1{HIDDEN}",
    r"""(://[^\s'"]*?/(?:t|services|webhooks)/)[^\s/'"]+(?:/[A-Z0-9]{8,}/\w+|/[\w-]{40,})?""": rf"\1{HIDDEN}",
    r"""(?i)\b(authorization['"]?\s*[:=]\s*['"]?|bearer\s+)[^\n'"]+""": rf"\1{HIDDEN}",
    rf"""(?i)({SECRET_NAME}[\w-]{{0,40}}['"]?\]?[ \t]*[:=](?!:)[ \t]*){_VALUE}""": rf"\1{HIDDEN}",
    rf"(?i)((?:(?<!\S)-|setenv[ \t]+)[\w-]{{0,40}}?{SECRET_NAME}[\w-]{{0,40}}[ \t]+)(?!-){_VALUE}": rf"\1{HIDDEN}",
    rf"(\b(?:login\b.{{0,200}}?|sshpass)[ \t]-p[ \t]*|\bcurl\b.{{0,200}}?[ \t](?:-u|--user)[ \t]*){_VALUE}": (
        rf"\1{HIDDEN}"
    ),
    r"(\bwandb login[ \t]+(?:--\S+[ \t]+)*)\S+": rf"\1{HIDDEN}",
    # Tokens that are known by their format.
    r"\b(?:hf_[A-Za-z0-9]{20,}|(?:gh[pousr]_|github_pat_|glpat-|sk-|pypi-|nvapi-|xox[a-z]-)[\w-]{16,})": HIDDEN,
    r"\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)": HIDDEN,
}
_EMAIL = r"(?<![\w.+-])[\w.+-]{1,64}@(?:[A-Za-z][\w-]*\.)+[A-Za-z]{2,}\b"


@dataclass(frozen=True)
class Redactor:
    names: Collection[str]
    homes: Collection[str]
    values: Collection[str] = ()
    """Known secrets, which are hidden wherever they appear."""

    @classmethod
    def of_this_user(cls, variables: Mapping[str, str] = os.environ) -> "Redactor":
        names = {variables.get(name, "") for name in ("USER", "LOGNAME")}
        homes = {variables.get("HOME", "")}
        with contextlib.suppress(KeyError):
            account = pwd.getpwuid(os.getuid())
            names.add(account.pw_name)
            homes.add(account.pw_dir)
        homes |= {os.path.realpath(home) for home in homes if home}
        secrets = {value for name, value in variables.items() if re.search(SECRET_NAME, name, re.IGNORECASE)}
        return cls(
            names=names - {""},
            homes={home.rstrip("/") for home in homes} - {""},
            values={value for value in secrets if len(value) >= 8 and not value.startswith("/")},
        )

    def hide_secrets(self, text: str) -> str:
        """Hide passwords, tokens and keys, but keep names and paths."""
        for value in sorted(self.values, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
        for pattern, replacement in _SECRETS.items():
            text = re.sub(pattern, replacement, text)
        return text

    def __call__(self, text: str) -> str:
        text = re.sub(_EMAIL, "<email>", self.hide_secrets(text))
        for home in sorted(self.homes, key=len, reverse=True):
            text = re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w-])", "~", text)
        for name in self.names:
            text = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(name)}(?![A-Za-z0-9>])", "<user>", text)
        # A log may be from a cluster where the user has another name.
        return re.sub(r"(/(?:home\d*|[Uu]sers)/)[\w.-]+", r"\1<user>", text)
