"""The address of a network camera or a remote video. It may hold a password, which is never shown."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ssdcli.core.errors import UsageError

SCHEMES = "rtsp", "rtsps", "http", "https"
# A `Path` folds the two slashes into one.
_PARTS = re.compile(r"\s*(?P<scheme>[a-z][a-z0-9+]+):[/\\]+(?P<start>[^/?#]*)(?P<rest>.*?)\s*\Z", re.I | re.S)
_LOGIN_WITHOUT_SCHEME = re.compile(r"[^/\\:@]{2,}:[^/\\]*@")
# Some cameras take their password in the path or the query.
_SECRET = re.compile(r"((?:pas|psw|pw|token|key|secret|auth|sig|credential)[\w-]*=|[?&]p=)[^&]*", re.I)
_ENDS_A_LOGIN = str.maketrans({"/": "%2F", "?": "%3F", "#": "%23", "@": "%40"})


@dataclass(frozen=True, repr=False)
class Url:
    whole: str  # only for connecting
    shown: str

    def __str__(self) -> str:
        return self.shown

    @property
    def is_http(self) -> bool:
        return self.whole.startswith("http")

    @property
    def is_playlist(self) -> bool:
        return self.whole.partition("?")[0].lower().endswith((".m3u8", ".mpd"))

    def fetch_content_headers(self) -> tuple[str, int]:
        """Content-Type and Content-Length, or "" and 0. By GET: servers refuse HEAD, or omit its length."""
        import urllib.error
        import urllib.parse
        import urllib.request

        parts, logins = urllib.parse.urlsplit(self.whole), urllib.request.HTTPPasswordMgrWithDefaultRealm()
        plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        logins.add_password(
            None, plain, *(urllib.parse.unquote(x or "") for x in (parts.username, parts.password))
        )
        opener = urllib.request.build_opener(
            urllib.request.HTTPBasicAuthHandler(logins), urllib.request.HTTPDigestAuthHandler(logins)
        )
        try:
            with opener.open(plain, timeout=2) as answer:  # the body is not read
                return answer.headers.get_content_type(), int(answer.headers["Content-Length"] or 0)
        except urllib.error.HTTPError as error:
            error.close()  # it holds the connection
            return "", 0
        except Exception:  # cameras answer this question in any way, or not at all
            return "", 0

    @property
    def name(self) -> str:
        """Fit for a file."""
        return re.sub(r"[^\w.]+", "-", self.shown.partition("://")[2]).strip("-.")[:120]


def is_url(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(_PARTS.match(str(source)))


def path_or_url(source: str | os.PathLike[str]) -> Path | Url:
    if not (parts := _PARTS.match(str(source))):
        if _LOGIN_WITHOUT_SCHEME.match(str(source)) and not Path(source).exists():
            raise _no_scheme()
        return Path(source)
    scheme, start, rest = parts["scheme"].lower(), parts["start"], parts["rest"]
    if scheme not in SCHEMES:
        raise _no_scheme()
    # A password may hold a / as it is typed, as long as the address can be read in only one way.
    if "@" in rest and (rest.count("@") > 1 or not re.fullmatch(r"[^:@\[]+:(?!\d+$)[^@]*", start)):
        raise UsageError("It is not clear which @ ends the address's password. Write each other one as %40.")
    login, at, place = (start + rest).rpartition("@")
    shown = _SECRET.sub(r"\1***", place)
    return Url(f"{scheme}://{login.translate(_ENDS_A_LOGIN)}{at}{place}", f"{scheme}://{shown}")


def _no_scheme() -> UsageError:
    return UsageError(f"An address starts with one of {', '.join(f'{scheme}://' for scheme in SCHEMES)}.")
