"""A model's graphs as one zip file."""

import io
import zipfile

Graphs = dict[str, bytes]
"""Serialised ONNX models, by name."""


def pack(graphs: Graphs) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, graph in graphs.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.onnx"), graph, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def unpack(content: bytes) -> Graphs:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name.removesuffix(".onnx"): archive.read(name) for name in archive.namelist()}
