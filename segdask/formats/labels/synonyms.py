"""A user's table of which tags mean the same, are kinds of another, or are parts of another."""

from typing import NamedTuple

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.core.settings import suggest
from segdask.formats.text import read_table

_RELATIONS = ("synonym", "kind", "part")


class Synonyms(NamedTuple):
    """Both tables go by a tag's plain name."""

    labels: dict[str, str]  # what it is replaced by
    wholes: dict[str, str]  # what it is a part of

    def label(self, tag: str) -> str:
        return self.labels.get(plain_name(tag), tag)


def read_synonyms(url: str) -> Synonyms:
    """Read a table with the columns `tag`, `label` and perhaps `relation`.

    A chain, as from poodle to dog to animal, is followed to its end.
    """
    labels, wholes = _read_rows(url)
    _follow_chains(url, labels)
    # A part and its whole may each have been replaced by another label.
    renamed_wholes = {}
    for part, whole in wholes.items():
        renamed_part = plain_name(labels.get(part, part))
        renamed_wholes[renamed_part] = labels.get(plain_name(whole), whole)
    return Synonyms(labels, renamed_wholes)


def _read_rows(url: str) -> Synonyms:
    synonyms = Synonyms(labels={}, wholes={})
    for line, row in read_table(url, ("tag", "label")):
        tag = plain_name(row["tag"])
        label = " ".join(row["label"].split())
        relation = plain_name(row.get("relation") or "synonym").removesuffix(" of")
        if relation not in _RELATIONS:
            raise LabelError(
                f"{url}: line {line}: there is no relation {relation!r}. "
                f"{suggest(relation, _RELATIONS)}"
            )
        if not tag or not label:
            raise LabelError(f"{url}: line {line} needs both a tag and a label.")
        if tag == plain_name(label):
            continue
        table = synonyms.wholes if relation == "part" else synonyms.labels
        earlier = table.setdefault(tag, label)
        if plain_name(earlier) != plain_name(label):
            raise LabelError(
                f"{url}: line {line} takes {row['tag']} to {label}, "
                f"and an earlier line to {earlier}."
            )
    return synonyms


def _follow_chains(url: str, labels: dict[str, str]) -> None:
    """Replace each tag's label, in place, by the last one in its chain."""
    for tag in labels:
        visited = {tag}
        step = plain_name(labels[tag])
        while step in labels:
            if step in visited:
                raise LabelError(
                    f"{url}: the synonyms of {tag} go round in a circle. Remove one of their lines."
                )
            visited.add(step)
            labels[tag] = labels[step]
            step = plain_name(labels[tag])
