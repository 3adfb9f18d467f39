"""A user's table of which tags mean the same, are kinds of another, or are parts of another."""

from typing import NamedTuple

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.core.settings import suggest
from segdask.formats.text import read_table

_RELATIONS = ("synonym", "kind", "part")


class Synonyms(NamedTuple):
    labels: dict[str, str]  # what a tag, by its plain name, is replaced by
    wholes: dict[str, str]  # what it is a part of

    def label(self, tag: str) -> str:
        return self.labels.get(plain_name(tag), tag)


def read_synonyms(url: str) -> Synonyms:
    """Read `tag,label` and perhaps `relation`. A chain, as from poodle to dog to animal, is followed to its end."""
    labels, wholes = dict[str, str](), dict[str, str]()
    for line, row in read_table(url, ("tag", "label")):
        tag, label = plain_name(row["tag"]), " ".join(row["label"].split())
        relation = plain_name(row.get("relation") or "synonym").removesuffix(" of")
        if relation not in _RELATIONS:
            raise LabelError(
                f"{url}: line {line}: there is no relation {relation!r}. {suggest(relation, _RELATIONS)}"
            )
        if not tag or not label:
            raise LabelError(f"{url}: line {line} needs both a tag and a label.")
        table = wholes if relation == "part" else labels
        if tag != plain_name(label) and plain_name(
            earlier := table.setdefault(tag, label)
        ) != plain_name(label):
            raise LabelError(
                f"{url}: line {line} takes {row['tag']} to {label}, and an earlier line to {earlier}."
            )
    for tag in labels:
        passed = {tag}
        while (key := plain_name(labels[tag])) in labels:
            if key in passed:
                raise LabelError(
                    f"{url}: the synonyms of {tag} go round in a circle. Remove one of their lines."
                )
            passed.add(key)
            labels[tag] = labels[key]
    return Synonyms(
        labels,
        {
            plain_name(labels.get(part, part)): labels.get(plain_name(whole), whole)
            for part, whole in wholes.items()
        },
    )
