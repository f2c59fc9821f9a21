"""Reading and writing GDAL's XML, which is looser than the standard, without changing its text."""

import re
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

_NOT_XML = re.compile(r"<\?xml\s.*?\?>|[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def parse(data: bytes) -> Element:
    """The tree, with carriage returns and namespace prefixes as they are. Bytes that are not UTF-8 become escapes."""
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(_NOT_XML.sub("", data.decode(errors="backslashreplace")).strip().replace("\r", "&#13;"), True)
    return builder.close()


def text_of(root: Element) -> str:
    return tostring(root, encoding="unicode")
