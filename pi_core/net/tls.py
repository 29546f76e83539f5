"""Which certificates are trusted."""

import os
import ssl
import threading
from contextlib import suppress
from functools import cache

_loading = threading.Lock()


def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, SSL_CERT_FILE's, NODE_EXTRA_CA_CERTS' and certifi's."""
    with _loading:
        return _load()


def load_ahead() -> None:
    """Only saves time: OpenSSL takes some 30 ms to read the certificates, and lets other threads run meanwhile."""

    def load() -> None:
        with suppress(OSError):  # Whoever needs them meets it again.
            tls_context()

    if not (_load.cache_info().currsize or _loading.locked()):
        threading.Thread(target=load).start()


@cache
def _load() -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    # Python 3.13 began to demand certificate extensions that many companies' CAs lack. Browsers, curl and Node do not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    _load_extra_authorities(context)
    return context


def _load_extra_authorities(context: ssl.SSLContext) -> str | None:
    """Returns what went wrong. As in Node, a bad file matters only to the connections that needed it."""
    if path := os.environ.get("NODE_EXTRA_CA_CERTS"):
        try:
            context.load_verify_locations(path)
        except ssl.SSLError:
            return f"NODE_EXTRA_CA_CERTS names {path}, which holds no PEM certificate. Convert it with openssl x509."
        except OSError as error:
            return f"NODE_EXTRA_CA_CERTS names {path}, which cannot be read: {error.strerror}."
    return None


def certificate_advice(cause: str) -> str:
    if "mismatch" in cause:
        return "The certificate is for another name. Check the provider's baseUrl."
    if "expired" in cause or "not yet valid" in cause:
        return "Check this machine's clock, or have the certificate renewed."
    if problem := _load_extra_authorities(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)):
        return problem
    return "If your company inspects traffic, name its CA's PEM file in NODE_EXTRA_CA_CERTS or SSL_CERT_FILE."
