"""Builds a page as a tree, so that text can only ever become text."""

from xml.etree.ElementTree import Element

from fixgraph.formats.inert import printable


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
