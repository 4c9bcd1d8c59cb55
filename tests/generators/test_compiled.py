"""A compiled loop runs once and rightly, whatever is wrong with Numba's cache."""

import errno

import numba
import numpy as np
import pytest

from seqsym.generators.fixed_point import compiled


def count_once():
    def loop(counts):
        counts[0] += 1

    compiled(loop)(counts := np.zeros(1))
    return counts[0]


@pytest.mark.parametrize("fault", ["full", "empty", "garbled"])
def test_a_cache_that_fails_only_costs_time(monkeypatch, tmp_path, fault):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if fault == "full":
        monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full)
    else:
        count_once()
        (index,) = tmp_path.rglob("*.nbi")
        index.write_bytes(b"" if fault == "empty" else bytes(50))
    assert count_once() == 1
