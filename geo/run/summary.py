"""What a job does to its source, for reports and `oto info`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oto_tf.inference.models import Model

from ..detect.decision import FileDecision
from ..read.metadata.embedded import embedded_in, vector_layers
from ..read.raster import Raster
from ..redaction import public_name
from .job import Job

Group = tuple[str | None, str | None, str | None, str | None]
"""The first fields of the `Outcome` that a file belongs to."""
_BASES = {"pixels": " (found in the pixels)", "given": " (as given)", "model": " (as the model was trained)"}


@dataclass(frozen=True)
class Outcome:
    """What happens to a group of a source's files.

    Attributes:
        codec: The SPEC of their codec; None if no lossy one was found.
        basis: Where the codec came from: "header", "pixels", "given" or "model".
        model: The name of the model that restores them; None if they are left as they are.
        reason: Why they are left as they are, or why restoring them was in vain.
        files: How many there are.
        pixels: How many pixels of the result they cover.
        mixed: Whether parts of them have other settings than `codec`, which is then only the usual one.
        bands_left: The bands, from 1, that are left as they are in some of them, as their pixels show too little loss.
    """

    codec: str | None
    basis: str | None
    model: str | None
    reason: str | None
    files: int
    pixels: int
    mixed: bool = False
    bands_left: tuple[int, ...] = ()


def group_of(decision: FileDecision) -> Group:
    model = decision.restoration.model.card.name if decision.restoration else None
    return str(decision.codec) if decision.codec else None, decision.basis, model, decision.reason


def mixed_groups(decisions: Iterable[FileDecision]) -> set[Group]:
    """The groups in which some file has parts with other settings."""
    return {group_of(decision) for decision in decisions if decision.others}


def outcomes_of(job: Job) -> list[Outcome]:
    """The files in groups that are treated alike, the largest first."""
    files: Counter[Group] = Counter()
    pixels = files.copy()
    # A file whose bands a mosaic takes in different ways has a region for each.
    for _, box, group in dict.fromkeys((each.name, each.box, group_of(job.decisions[each])) for each in job.decisions):
        files[group] += 1
        pixels[group] += (box & job.footprint.box).area
    mixed = mixed_groups(job.decisions.values())
    left = _bands_left(job)
    return [
        Outcome(*group, files[group], count, group in mixed, tuple(sorted(left[group])))
        for group, count in pixels.most_common()
    ]


def _bands_left(job: Job) -> defaultdict[Group, set[int]]:
    left: defaultdict[Group, set[int]] = defaultdict(set)
    for region, decision in job.decisions.items():
        if restoration := decision.restoration:
            file = job.source.file_of(region)
            taken = {at for each in restoration.passes(len(file.image_bands), file.dtype) for at in each.bands}
            left[group_of(decision)] |= {band + 1 for at, band in enumerate(file.image_bands) if at not in taken}
    return left


def engines_of(models: Sequence[Model]) -> list[str]:
    """What runs these models in this process, each with its precision and device."""
    return sorted({model.revision["engine"] for model in models})


def multiply_adds(job: Job) -> int:
    total = 0
    for region, decision in job.decisions.items():
        if restoration := decision.restoration:
            file = job.source.file_of(region)
            passes = restoration.passes(len(file.image_bands), file.dtype)
            pixels = min(round((region.box & job.footprint.box).area * region.density), file.extent.area)
            total += len(passes) * restoration.model.card.multiply_adds * pixels
    return total


def note_on(raster: Raster) -> str:
    """Sentences on what the file holds and no result does; usually nothing."""
    return f"{note_on_losses(raster, embedded_in(raster).not_kept)} {note_on_images(raster)}".strip()


def note_on_losses(raster: Raster, not_kept: Sequence[str]) -> str:
    missing = list(not_kept)
    if layers := vector_layers(raster):
        missing.append(f"the vector layer{'s' * (len(layers) > 1)} {_listed(layers, ' and ')}")
    return f"Not kept: {'; '.join(missing)}." if missing else ""


def note_on_images(raster: Raster) -> str:
    with raster.dataset() as dataset:
        images = dataset.subdatasets
    if len(images) < 2:
        return ""
    return f"That is the first of {len(images)} images in the file; name the next as {public_name(images[1])}"


def summarise(outcomes: Sequence[Outcome], planned: bool = False) -> str:
    """A clause that says what was done to a whole source, or what will be if `planned`."""
    if not outcomes:
        return "it is empty"
    restored = [outcome for outcome in outcomes if outcome.model]
    left = [outcome for outcome in outcomes if not outcome.model]
    several = sum(outcome.files for outcome in outcomes) > 1
    did, kept = ("restore", "leave") if planned else ("restored", "left")
    clauses = []
    if restored:
        codecs = _listed([f"{outcome.codec}{_BASES.get(outcome.basis or '', '')}" for outcome in restored], " and ")
        codecs += ", and parts with other settings," * any(outcome.mixed for outcome in restored)
        models = _listed([str(outcome.model) for outcome in restored], " and ")
        clauses.append(f"{did} {f'{_count_sources(restored)} of ' if several else ''}{codecs} with {models}")
        if bands := sorted({band for outcome in restored for band in outcome.bands_left}):
            named = f"band{'s' * (len(bands) > 1)} {_listed(list(map(str, bands)), ' and ')}{' of some' * several}"
            clauses.append(f"{kept} {named} unchanged, because the pixels there show too little loss")
    if left:
        reasons = _listed([str(outcome.reason) for outcome in left], ", or ")
        clauses.append(f"{kept} {_count_sources(left) if several else 'the pixels'} unchanged, because {reasons}")
    return "; ".join(clauses)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _count_sources(outcomes: Sequence[Outcome]) -> str:
    return counted(sum(outcome.files for outcome in outcomes), "source")


def _listed(items: list[str], joint: str) -> str:
    unique = list(dict.fromkeys(items))
    return joint.join(unique if len(unique) <= 3 else [*unique[:2], f"{len(unique) - 2} others"])
