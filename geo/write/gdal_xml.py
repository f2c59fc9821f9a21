"""Reading and writing GDAL's XML, which is looser than the standard, without changing its text."""

import re
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_NOT_XML = re.compile(r"<\?xml\s.*?\?>|[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def decode(data: bytes) -> str:
    """UTF-8, in which any stray byte is taken for Latin-1. That loses nothing, whatever the encoding was."""
    return _NOT_UTF8.sub(lambda byte: chr(ord(byte[0]) & 0xFF), data.decode(errors="surrogateescape"))


def parse(data: bytes) -> Element:
    """The tree, with carriage returns and namespace prefixes as they are."""
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(_NOT_XML.sub("", decode(data)).strip().replace("\r", "&#13;"), True)
    return builder.close()


def text_of(root: Element) -> str:
    return tostring(root, encoding="unicode")
