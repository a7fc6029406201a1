"""Why Redis could not be used at start: whether waiting may help, and what else would."""

from redis.exceptions import AuthenticationError, InvalidResponse, ResponseError

from presence_ws.certificates import FaultKind, certificate_fault, tls_error
from presence_ws.core.errors import StoreUnavailable
from presence_ws.redis.url import RedisUrl

# What a healthy Redis says while it starts, fails over or runs someone's long script.
_NOT_YET = ("LOADING", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "BUSY", "READONLY")
# It takes no writes until its disk or its replicas are back.
_NO_WRITES = ("MISCONF", "NOREPLICAS")
# Only these TLS errors are a verdict: others come from a connection that broke.
_TLS_VERDICTS = ("CERTIFICATE", "_ALERT_", "WRONG_VERSION")
# The command is forbidden to this account, renamed or unknown.
_REFUSED = ("NOPERM", "ERR")


class WrongServer(StoreUnavailable):
    """The server answers, but is not one that can be used. The message holds the remedy."""


class NotReady(StoreUnavailable):
    """The right server answers, but cannot run commands yet."""


def code_of(error: StoreUnavailable) -> str:
    """The first word of Redis's answer, or nothing if it gave none."""
    return getattr(error.__cause__, "status_code", None) or ""


def is_refused_command(error: StoreUnavailable) -> bool:
    return code_of(error) in _REFUSED


def is_not_ready(error: StoreUnavailable) -> bool:
    return isinstance(error, NotReady) or code_of(error) in _NOT_YET + _NO_WRITES


def lasting_refusal(error: StoreUnavailable) -> str:
    """A word for the way in which Redis says no, or nothing if it is only absent or not ready."""
    if may_pass(error) and code_of(error) not in _NO_WRITES:
        return ""
    return code_of(error) or type(error.__cause__).__name__


def is_wrong_name(error: Exception) -> bool:
    fault = certificate_fault(error)
    return fault is not None and fault.kind == "name"


def _tls_reason(error: Exception) -> str:
    """OpenSSL's name for the failure, such as WRONG_VERSION_NUMBER."""
    return getattr(tls_error(error), "reason", None) or ""


def may_pass(error: StoreUnavailable) -> bool:
    """A server that is absent or not ready may come. One that has said no will say it again."""
    said_no = WrongServer | AuthenticationError | InvalidResponse | ResponseError
    refused = isinstance(error, WrongServer) or isinstance(error.__cause__, said_no)
    bad_tls = any(word in _tls_reason(error) for word in _TLS_VERDICTS)
    return is_not_ready(error) or not (refused or bad_tls)


def explain(error: StoreUnavailable, url: RedisUrl) -> str:
    cause, text = error.__cause__, str(error).rstrip(".")
    where = text.partition(": ")[0]
    if code_of(error) in _NO_WRITES:
        return f"cannot write to {text}"
    if is_not_ready(error):
        return f"cannot yet use {text}; give it time with --redis-wait"
    if isinstance(error, WrongServer) or isinstance(cause, WrongServer):
        return f"cannot use {text}"
    if isinstance(cause, AuthenticationError):
        return (
            f"{where} refused the login; check user:password@ in --redis, and percent-encode "
            "any of % @ / ? # in it (% is %25)"
        )
    if fault := certificate_fault(error):
        return f"cannot trust {where}: {fault.text}; {_certificate_remedy(fault.kind, url)}"
    if "CERTIFICATE_REQUIRED" in _tls_reason(error):
        return f"{where} wants a client certificate; add ssl_certfile and ssl_keyfile to --redis"
    if isinstance(cause, InvalidResponse):
        return f"what answers for {where} is not Redis; check the port in --redis"
    if isinstance(cause, ResponseError):
        return f"cannot use {text}; check --redis"
    other = "redis:// without TLS" if url.tls else "rediss:// for TLS"
    return f"cannot reach {text}; start it, or check --redis ({other})"


def _certificate_remedy(kind: FaultKind, url: RedisUrl) -> str:
    if kind == "name":
        return "give --redis the name in its certificate, or add ssl_check_hostname=false"
    if kind == "dates":
        return "renew its certificate, or set this machine's clock"
    if kind == "unfit":
        return "issue its certificate, or its authority's, again without that fault"
    if url.tls and "ssl_ca_certs" in url.tls:
        return "the file in ssl_ca_certs must hold the authority that signed its certificate"
    return "add ?ssl_ca_certs=FILE to --redis for a private authority"
