import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from spanloop.model import ModelError, load, train
from spanloop.model import cache as cache_module
from spanloop.model.cache import VectorCache, VectorSpool
from spanloop.model.encoder import Encoder, load_encoder
from tests.model.samples import sentences
from tests.tiny_encoder import build_tiny_encoder


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def filled(value):
    return torch.full((4, 32), value, dtype=cache_module.STORED)


def test_known_text_is_never_encoded_again(encoder, tmp_path, monkeypatch):
    documents, pool = sentences()[:2], ["患肺炎。", "哮喘" * 400]
    first = train(documents, encoder=encoder, effort="quick", cache_dir=tmp_path / "cache")
    expected = first.predict(pool)
    monkeypatch.setattr(Encoder, "forward", lambda *_: pytest.fail("encoded again"))
    train(documents, encoder=encoder, effort="quick", cache_dir=tmp_path / "cache").save(tmp_path / "model")
    assert load(tmp_path / "model", cache_dir=tmp_path / "cache").predict(pool) == expected


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-2] + b"xy"])
def test_a_damaged_entry_is_replaced(encoder, tmp_path, damage):
    loaded, cache = load_encoder(encoder), VectorCache(tmp_path)
    (expected,) = loaded.vectors(loaded.chunks("肺炎"), cache)
    (entry,) = entries(tmp_path)
    intact = entry.read_bytes()
    entry.write_bytes(damage(intact))
    assert torch.equal(loaded.vectors(loaded.chunks("肺炎"), cache)[0], expected)
    assert entry.read_bytes() == intact


def test_encoders_do_not_share_entries(tmp_path):
    for letters in ("肺炎", "肺炎龟"):  # the same token ids, but other weights
        loaded = load_encoder(str(build_tiny_encoder(tmp_path / letters, [letters])))
        loaded.vectors(loaded.chunks("a"), VectorCache(tmp_path / "cache"))
    assert len(entries(tmp_path / "cache")) == 2


def test_the_entry_used_longest_ago_goes_first(tmp_path):
    cache = VectorCache(tmp_path, limit=256 * 600)  # two entries a shard
    for age, key in enumerate(["aa1", "aa2"]):
        cache.put(key, filled(age))
        os.utime(next(tmp_path.rglob(key)), (age, age))
    cache.get("aa1", 4)
    cache.put("aa3", filled(3))
    assert {path.name for path in entries(tmp_path)} == {"aa1", "aa3"}


def test_writers_at_once_keep_the_limit_and_read_only_whole_entries(tmp_path):
    def work(_):
        cache = VectorCache(tmp_path, limit=256 * 600)
        for number in range(700):
            key = hashlib.sha256(str(number).encode()).hexdigest()
            cache.put(key, filled(number))
            found = cache.get(key, 4)
            assert found is None or torch.equal(found, filled(number))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert 256 * 260 < sum(path.stat().st_size for path in entries(tmp_path)) <= 256 * 600


def test_a_shard_is_not_searched_at_every_write(tmp_path, monkeypatch):
    searches, search = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: searches.append(path) or search(path))
    cache = VectorCache(tmp_path, limit=256 * 260 * 160)  # 160 entries a shard
    for number in range(400):
        cache.put(f"aa{number}", filled(number))
        assert len(os.listdir(tmp_path / "vectors" / "aa")) <= 160  # noqa: PTH208
    assert len(searches) <= 40
    assert len(entries(tmp_path)) >= 150


@pytest.mark.parametrize(
    ("setting", "limit"), [("", 10**10), ("0.5", 5 * 10**8), (" 40 ", 4 * 10**10), ("0", 0)]
)
def test_the_limit_can_be_set(tmp_path, monkeypatch, setting, limit):
    monkeypatch.setenv("SPANLOOP_CACHE_GB", setting)
    cache = VectorCache(tmp_path)
    cache.put("aa1", filled(1))
    assert (cache.limit, "aa1" in cache) == (limit, limit > 0)


@pytest.mark.parametrize("setting", ["10GB", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("SPANLOOP_CACHE_GB", setting)
    with pytest.raises(ModelError, match=f"SPANLOOP_CACHE_GB is '{setting}'"):
        VectorCache(tmp_path)


def test_a_text_is_cached_once_all_its_chunks_are(encoder, tmp_path):
    loaded, cache, text = load_encoder(encoder), VectorCache(tmp_path), "肺炎" * 300 + "哮喘"
    first, second = loaded.chunks(text)
    loaded.vectors([first], cache)
    assert not loaded.is_cached(text, cache)
    loaded.vectors([second], cache)
    assert loaded.is_cached(text, cache)


def test_an_unwritable_cache_costs_only_time(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = VectorCache(tmp_path / "file")
    cache.put("aa1", filled(1))
    cache.put("aa2", filled(1))
    assert cache.get("aa1", 4) is None
    assert caplog.text.count("not being cached") == 1


def test_the_spool_returns_what_it_got():
    spool = VectorSpool()
    spool.append(filled(1))
    assert torch.equal(spool[0], filled(1))
    spool.append(filled(2)[:3])
    assert torch.equal(spool[1], filled(2)[:3])
    spool.close()
