"""`oto info`."""

import json
from typing import Any

from .messages import printable
from .options import Aoi, CodecOverride, Crs, Json, Model, Resampling, Resolution, Sources

# Multiply-adds a second that one recent core sustains file to file, in float32 and in int8.
_CORE_SPEEDS = 5e10, 1.3e11
_LISTED_GROUPS = 12


def info(
    sources: Sources,
    model: Model = "fast",
    codec: CodecOverride = None,
    aoi: Aoi = None,
    crs: Crs = None,
    resolution: Resolution = None,
    resampling: Resampling = None,
    as_json: Json = False,
) -> None:
    """Show how a raster was compressed.

    It also says what restoring would do, and what that would cost.
    """
    from dataclasses import asdict

    from ..read.mosaics.warping import warped
    from ..read.sources.joining import joined
    from ..run.chunking import cells_with_data, plan_for
    from ..run.job import prepare
    from ..run.summary import engines_of, multiply_adds, note_on, outcomes_of, summarise
    from ..write import sizes
    from ..write.destination import Space

    job = prepare(warped(joined(sources), crs, resolution, resampling), model, codec, aoi)
    raster, plan, outcomes = job.raster, plan_for(job), outcomes_of(job)
    cells = cells_with_data(job, plan)
    space = Space.of(job, plan.area(cells))
    facts = {
        "source": raster.label,
        "driver": raster.driver,
        "width": raster.shape[1],
        "height": raster.shape[0],
        "bands": raster.count,
        "dtype": raster.dtype.name,
        "action": "restore" if job.models else "copy",
        "summary": summarise(outcomes, planned=True),
        "note": note_on(raster),
        "regions": [asdict(outcome) for outcome in outcomes],
        "engines": engines_of(job.models),
        "halo": max((each.card.halo for each in job.models), default=0),
        "chunk": plan.chunk,
        "chunks": int(cells.sum()),
        "multiply_adds": multiply_adds(job),
        "output_bytes": space.output,
        "format_bytes": {"tif": space.output, **sizes.guessed(job, plan.area(cells))},
        "scratch_bytes": space.scratch,
    }
    print(json.dumps(facts, indent=2) if as_json else "\n".join(map(printable, _lines(facts, raster.is_mosaic))))


def _lines(facts: dict[str, Any], is_mosaic: bool) -> list[str]:
    from rich.filesize import decimal

    from ..run.summary import counted
    from ..write.sizes import listed

    rows = [
        ("Source", facts["source"]),
        ("Raster", "{driver}, {width} x {height} px, {bands} x {dtype}".format(**facts)),
    ]
    for region in facts["regions"][:_LISTED_GROUPS]:
        found = f"{region['codec']}, from the {region['basis']}" if region["codec"] else "none that a model restores"
        found += "; some parts differ" * region["mixed"]
        files = f"{counted(region['files'], 'source')}: " if is_mosaic else ""
        rows.append(("Codec", files + found.replace("from the given", "as given")))
    rows.append(("Plan", ". ".join(filter(None, (facts["summary"], facts["note"])))))
    if facts["engines"]:
        rows.append(("Engine", " and ".join(facts["engines"])))
    rows.append(("Chunks", "{chunks:,} of {chunk[1]} x {chunk[0]} px, with a halo of {halo} px".format(**facts)))
    if work := facts["multiply_adds"]:
        slow, fast = (work / speed for speed in _CORE_SPEEDS)
        rows.append(
            ("Work", f"{work / 1e9:,.0f} billion multiply-adds, roughly {fast:,.1f} to {slow:,.1f} core-seconds")
        )
    rows.append(("Disk", f"about {decimal(facts['output_bytes'])}, and {decimal(facts['scratch_bytes'])} of scratch"))
    if others := {name: size for name, size in facts["format_bytes"].items() if name != "tif"}:
        rows.append(("Or", f"roughly {listed(others)}"))
    return [f"{name:<8}{value}" for name, value in rows]
