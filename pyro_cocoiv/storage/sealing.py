"""Keep bytes in a file so that only someone who holds the fit's whole table can read them.

This is a synthetic-IV construction from the standard library's primitives: an HMAC of the content
authenticates it, and with the key it seeds the SHAKE-256 stream that hides it.
"""

import hashlib
import hmac

import numpy as np

_TAG_BYTES = 32


def seal(content: bytes, secret: bytes) -> bytes:
    """The ``content``, which may be empty, as only the ``secret`` opens it."""
    signing, hiding = _keys(secret)
    tag = hmac.digest(signing, content, "sha256")
    return tag + _masked(content, hiding + tag)


def unseal(sealed: bytes, secret: bytes) -> bytes | None:
    """The content, or None if the ``secret`` is another or the bytes have been changed."""
    (signing, hiding), tag = _keys(secret), sealed[:_TAG_BYTES]
    content = _masked(sealed[_TAG_BYTES:], hiding + tag)
    return content if hmac.compare_digest(tag, hmac.digest(signing, content, "sha256")) else None


def _keys(secret: bytes) -> tuple[bytes, bytes]:
    # A slow derivation, so that trying out the tables that a small study might be is costly.
    keys = hashlib.scrypt(secret, salt=b"pyro_cocoiv fit", n=2**14, r=8, p=1, dklen=64)
    return keys[:32], keys[32:]


def _masked(content: bytes, seed: bytes) -> bytes:
    stream = hashlib.shake_256(seed).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()
