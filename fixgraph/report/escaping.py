"""Keeps text from the user's code and output from becoming markup, or driving a terminal or a CI runner."""

import re
from xml.etree.ElementTree import Element


def element(selector: str, /, *children: Element | str, **attributes: object) -> Element:
    """`selector` is a tag, and perhaps classes: `p.note`. In an attribute's name, `_` stands for `-`."""
    tag, *classes = selector.split(".")
    node = Element(tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    if classes:
        node.set("class", " ".join(classes))
    for child in children:
        if not isinstance(child, str):
            node.append(child)
        elif len(node):
            node[-1].tail = (node[-1].tail or "") + printable(child)
        else:
            node.text = (node.text or "") + printable(child)
    return node


CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# GitHub's runner obeys `::` at the start of a line, and `##[` anywhere.
COMMAND = re.compile(r"(?m)^\s*:(?=:)|##(?=\[)")


def printable(text: str) -> str:
    """A file name that is not UTF-8 has surrogates."""
    return CONTROL.sub("", text).encode(errors="replace").decode()


def inert(text: str) -> str:
    return COMMAND.sub(r"\g<0> ", printable(text))
