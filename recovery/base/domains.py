"""Domain names in their one normal form: lower-case ASCII, by IDNA 2008.

Python's own "idna" codec, which Django's mail and sockets use, is IDNA 2003. It turns `straße.example` into
`strasse.example`, which may be somebody else's. So no Unicode domain is ever handed to them.
"""

from contextlib import suppress

import idna


def ascii_domain(domain: str) -> str:
    """The domain as it is registered. Raises `UnicodeError` if it could not be."""
    if domain.isascii():
        return domain.lower()
    return ".".join(map(_ascii_label, idna.uts46_remap(domain, std3_rules=False).split(".")))


def _ascii_label(label: str) -> str:
    if label.isascii():
        return label
    try:
        return idna.alabel(label).decode()
    except idna.IDNAError:
        # Names with symbols, such as i❤.ws, were registered before IDNA 2008 and still get mail.
        encoded = label.encode("idna")
        if encoded.decode("idna") != label:
            raise
        return encoded.decode()


def unicode_domain(domain: str) -> str:
    """The domain as people read it. A label that is not valid punycode stays as it is."""
    return ".".join(map(_unicode_label, domain.split(".")))


def _unicode_label(label: str) -> str:
    with suppress(UnicodeError):
        return idna.ulabel(label) if label.lower().startswith("xn--") else label
    return label
