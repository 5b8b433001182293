import polars as pl
import pytest

from ltdsl.data.people import _number


@pytest.mark.parametrize("collide", [False, True])
def test_text_ids_are_numbered_in_order_even_if_their_hashes_collide(monkeypatch, collide):
    if collide:
        monkeypatch.setattr(pl.Series, "hash", lambda key: key.str.len_bytes())
    ids, person = _number(pl.Series("id", ["bo", "al", "cyd", "al", "bo", "007"]))
    assert (ids.name, ids.to_list(), person.tolist()) == ("id", ["007", "al", "bo", "cyd"], [2, 1, 3, 1, 2, 0])
