"""Keep bytes in a file so that only someone who holds the fit's whole table can read them."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

# Some builds of OpenSSL refuse to encrypt nothing.
_LEAD = b"\0"


def seal(content: bytes, secret: bytes) -> bytes:
    """The ``content``, which may be empty, as only the ``secret`` opens it."""
    return _cipher(secret).encrypt(_LEAD + content, None)


def unseal(sealed: bytes, secret: bytes) -> bytes | None:
    """The content, or None if the ``secret`` is another or the bytes have been changed."""
    try:
        return _cipher(secret).decrypt(sealed, None).removeprefix(_LEAD)
    except InvalidTag:
        return None


def _cipher(secret: bytes) -> AESSIV:
    # A slow derivation, so that trying out the tables that a small study might be is costly.
    return AESSIV(Scrypt(salt=b"pyro_cocoiv fit", length=64, n=2**14, r=8, p=1).derive(secret))
