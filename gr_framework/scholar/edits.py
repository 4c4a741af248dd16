"""Forgetting, renaming and merging without data. docs/edits.md says what is exact, and what is refused.

Each edit gives every condition a new label, or none, and returns whether the result is exact.
"""

import copy
from collections.abc import Collection, Sequence

import torch

from gr_framework.components.encoder import Encoder
from gr_framework.components.joined import members_of
from gr_framework.components.privacy import merged_guarantee, require_new_classes
from gr_framework.components.raw import Raw
from gr_framework.console import some, warn
from gr_framework.data.dataset import respell
from gr_framework.data.labels import Label, tidy
from gr_framework.errors import ScholarError, unknown
from gr_framework.registry import name_of
from gr_framework.scholar.assembly import first_difference, fixed_options
from gr_framework.scholar.base import ScholarBase
from gr_framework.scholar.rebuilding import rebuild


def known_names(scholar: ScholarBase, labels: Collection[Label]) -> list[str]:
    """These labels as the scholar spells them."""
    known = [str(label) for label in scholar.syllabus.outputs]
    names = [str(name) for name in respell([tidy(str(label)) for label in labels], known).values()]
    if strangers := [name for name in names if name not in known]:
        raise unknown("class", strangers[0], known)
    return names


def forget(scholar: ScholarBase, labels: Collection[Label]) -> bool:
    names, conditions = known_names(scholar, labels), scholar.syllabus.conditions
    kept = [None if str(condition.label) in names else condition.label for condition in conditions]
    if all(label is None for label in kept):
        raise ScholarError("no class would be left; delete the scholar instead")
    seen = [str(c.label) for c in conditions if c.task == 0 and str(c.label) in names]
    if seen and (fitted := fitted_to_data(scholar.encoder)):
        raise ScholarError(
            f"the encoder {name_of('encoder', fitted[0])} was fitted to the first task, which had {some(seen)}; "
            "train again without them"
        )
    exact = rebuild([scholar], kept)
    if traces := scholar.classifier.takes_release:
        warn("this is approximate: the classes stay in noisy statistics that all share, so do not learn them again")
    return exact and not traces


def rename(scholar: ScholarBase, old: Label, new: Label) -> bool:
    (name,) = known_names(scholar, [old])
    if not (text := tidy(str(new))):
        raise ScholarError("the new name is empty; give the class a name")
    others = {str(label): label for label in scholar.syllabus.outputs if str(label) != name}
    numbered = all(isinstance(label, int) for label in scholar.syllabus.outputs)
    label = int(text) if numbered and text.isdecimal() and str(int(text)) == text else text
    label = others.get(str(respell([text], list(others))[text]), label)
    return rebuild([scholar], [label if str(c.label) == name else c.label for c in scholar.syllabus.conditions])


def merge(
    first: ScholarBase, second: ScholarBase, skipped: Sequence[Collection[str]] = ((), ()), new_rows: bool = False
) -> bool:
    """`first` takes in `second`. `skipped` has, for each, the classes whose rows the other has learned too."""
    first.privacy = merged_guarantee(first.privacy, second.privacy)
    _require_alike(first, second)
    spelling = spelled_like(second, first)
    if first.privacy and not new_rows:
        require_new_classes(spelling.values(), first.syllabus.outputs)
    labels: list[Label | None] = []
    for scholar, left_out in zip((first, second), skipped, strict=True):
        own = [c.label if scholar is first else spelling[str(c.label)] for c in scholar.syllabus.conditions]
        labels += [None if str(label) in left_out else label for label in own]
    return rebuild([first, copy.deepcopy(second, {id(second.encoder): second.encoder})], labels)


def spelled_like(scholar: ScholarBase, model: ScholarBase) -> dict[str, Label]:
    """Each of the scholar's classes as `model` has it, where only letter case sets them apart."""
    own, known = scholar.syllabus.outputs, {str(label): label for label in model.syllabus.outputs}
    names = respell(own, list(known))
    # A scholar that has both `a` and `A` means two classes.
    return {str(label): label if names[label] in own else known.get(str(names[label]), label) for label in own}


def fitted_to_data(encoder: Encoder) -> list[Encoder]:
    """The members in which the first task left something that no edit can take out."""
    own = (member for member in members_of(encoder) if not (member.public or isinstance(member, Raw)))
    return [member for member in own if type(member).fit is not Encoder.fit or type(member).learn is not Encoder.learn]


def _require_alike(first: ScholarBase, second: ScholarBase) -> None:
    ours, theirs = (_basis(scholar) for scholar in (first, second))
    if key := first_difference(ours, theirs):
        raise ScholarError(
            f"these scholars differ in their {key}, {ours.get(key)} and {theirs.get(key)}; train both with the same"
        )
    a, b = first.encoder.state_dict(), second.encoder.state_dict()
    rescalable = isinstance(first.encoder, Raw) and not first.classifier.takes_release
    if not rescalable and not all(torch.equal(a[key].cpu(), b[key].cpu()) for key in a):
        raise ScholarError("these scholars' encoders have different weights; train both on one pretrained encoder")


def _basis(scholar: ScholarBase) -> dict[str, object]:
    """What two scholars must share to be merged."""
    spec = scholar.spec
    assert spec is not None
    kind = f"pixels in {spec.scale or (0, 255)}" if spec.pixels else "float64 values" if spec.precise else "values"
    inputs = {"input shape": spec.shape, "inputs": kind, "columns": spec.columns}
    encoder = {"encoder": type(scholar.encoder).__name__}  # before the shape, which it chooses
    return {"scenario": scholar.syllabus.scenario} | encoder | inputs | fixed_options(scholar.parts)
