"""Saying what is done to a source."""

from collections.abc import Sequence

from .job import Outcome

_BASES = {"pixels": " (found in the pixels)", "given": " (as given)", "model": " (as the model was trained)"}


def summarise(outcomes: Sequence[Outcome], planned: bool = False) -> str:
    """One clause for a whole source, however many files are behind it, on what was done or is `planned`."""
    if not outcomes:
        return "it is empty"
    restored = [outcome for outcome in outcomes if outcome.model]
    left = [outcome for outcome in outcomes if not outcome.model]
    several = sum(outcome.files for outcome in outcomes) > 1
    did, kept = ("restore", "leave") if planned else ("restored", "left")
    clauses = []
    if restored:
        codecs = _listed([f"{outcome.codec}{_BASES.get(outcome.basis or '', '')}" for outcome in restored], " and ")
        models = _listed([str(outcome.model) for outcome in restored], " and ")
        clauses.append(f"{did} {f'{_sources(restored)} of ' if several else ''}{codecs} with {models}")
    if left:
        reasons = _listed([str(outcome.reason) for outcome in left], " or ")
        clauses.append(f"{kept} {_sources(left) if several else 'the pixels'} unchanged, because {reasons}")
    return "; ".join(clauses)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _sources(outcomes: Sequence[Outcome]) -> str:
    return counted(sum(outcome.files for outcome in outcomes), "source")


def _listed(items: list[str], joint: str) -> str:
    unique = list(dict.fromkeys(items))
    return joint.join(unique if len(unique) <= 3 else [*unique[:2], f"{len(unique) - 2} others"])
