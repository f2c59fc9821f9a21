"""`make graphs`: writes the graphs that ship beside the pretrained models."""

from ..weights import graphs_of, locate, pretrained_names
from .archive import pack
from .convert import convert

if __name__ == "__main__":
    for name in pretrained_names():
        graphs_of(name).write_bytes(pack(convert(locate(name).read_bytes(), "int8")))
