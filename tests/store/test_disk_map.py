"""A mapping on disk does what dictionaries and `sorted` do."""

import os

from hypothesis import given
from hypothesis import strategies as st

from segdask.store.disk_map import text_map

NAMES = ["", "a", "A", "a/b", "10", "9", "é", os.fsdecode(b"caf\xe9")]
items = st.lists(st.tuples(st.sampled_from(NAMES), st.integers(-20, 20).map(str)))


@given(items)
def test_a_name_keeps_all_its_values_and_the_latest_counts(pairs):
    mapping = text_map(pairs)
    latest = dict(pairs)
    for name in NAMES:
        assert mapping.get(name) == latest.get(name)
        assert mapping.get_all(name) == [value for own, value in pairs if own == name]
    names = sorted(latest, key=os.fsencode)
    assert list(mapping.names()) == names
    assert list(mapping.latest_values()) == [latest[name] for name in names]


@given(items)
def test_items_are_sorted_by_rank_and_then_by_name(pairs):
    mapping = text_map(pairs)
    by_name = sorted(pairs, key=lambda pair: os.fsencode(pair[0]))
    assert list(mapping.all_items()) == by_name
    assert list(mapping.all_items(rank=float)) == sorted(by_name, key=lambda pair: float(pair[1]))


def test_a_name_is_taken_only_once():
    mapping = text_map()
    assert mapping.add_if_new("a", "first")
    assert not mapping.add_if_new("a", "second")
    assert mapping.get_all("a") == ["first"]
