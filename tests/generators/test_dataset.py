import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import seqsym


@pytest.fixture(scope="module")
def data():
    return seqsym.dataset("mnist-bg", "test", digits="4", source="sample", count=12)


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=30))
def test_a_sequence_does_not_depend_on_its_batch(data, indices):
    batch = data.batch(indices)
    assert batch.frames.shape == (len(indices), 10, 32, 32, 3)
    for row in (0, -1):
        alone = data.batch([indices[row]])
        assert torch.equal(alone.frames[0], batch.frames[row])
        assert alone.labels()[0] == batch.labels()[row]


def test_seeds_and_splits_are_streams_of_their_own():
    starts = [
        seqsym.dataset("mnist", split, seed=seed, source="sample").batch(range(4)).start["angle"]
        for split in ("train", "val", "probe-train")
        for seed in (0, 1)
    ]
    assert len(torch.cat(starts).unique()) == 24


@pytest.mark.parametrize("start_method", [None, "spawn"])
def test_a_data_loader_gives_the_same_sequences(data, start_method):
    workers = {"num_workers": 1, "multiprocessing_context": start_method} if start_method else {}
    batches, whole = list(DataLoader(data, batch_size=5, **workers)), data.batch(range(12))
    assert torch.equal(torch.cat([batch.frames for batch in batches]), whole.frames)
    assert [labels for batch in batches for labels in batch.labels()] == whole.labels()


def test_it_behaves_like_a_list(data):
    assert [int(sequence.index) for sequence in data] == list(range(12))
    assert torch.equal(data[-1].frames, data.batch(torch.tensor([11])).frames[0])
    assert data.batch([]).frames.shape == (0, 10, 32, 32, 3)


@pytest.mark.parametrize("indices", [[-1], [0.5], [[0]], [2**63]])
def test_bad_indices_are_refused(data, indices):
    with pytest.raises(seqsym.SeqsymError, match="whole numbers"):
        data.batch(indices)


def test_python_never_swaps_in_the_sample_unasked():
    with pytest.raises(seqsym.SeqsymError, match="Or give its path, or 'sample'"):
        seqsym.dataset("mnist")
