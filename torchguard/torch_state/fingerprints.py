"""Short digests that are equal in every process."""

import hashlib


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()
