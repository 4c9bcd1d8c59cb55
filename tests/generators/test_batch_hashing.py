"""A whole batch is encoded and hashed at once, which must equal doing so for each sequence."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqsym.files import canonical_json
from seqsym.generators.fingerprint import batch_digests, digest
from seqsym.generators.sequences import Batch


@st.composite
def batches(draw):
    """Draw a batch with awkward labels: any text, any float, vectors, and no factor at all."""
    count = draw(st.integers(0, 3))

    def column(values):
        return st.lists(values, min_size=count, max_size=count)

    whole = column(st.integers(-(2**63), 2**63 - 1)).map(torch.tensor)
    text = st.text(max_size=4) | st.sampled_from(["%b", "100%", "a,b", '"'])
    floats = column(st.floats() | st.just(1e-5)) | column(st.tuples(st.floats(), st.floats()))
    floats = floats.map(lambda values: torch.tensor(values, dtype=torch.float64))
    factors = st.dictionaries(text, floats | whole, max_size=3)
    labels = (whole, whole, whole | column(text), factors, factors, factors)
    return Batch(torch.empty(0), *map(draw, labels))


@given(batches())
def test_a_batchs_json_is_the_canonical_json_of_each_sequences_labels(batch):
    assert batch.labels_as_json() == [canonical_json(labels) for labels in batch.labels()]


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_batchs_digests_are_those_of_its_sequences_in_any_memory_order(order):
    frames = np.random.default_rng(0).integers(0, 256, (3, 2, 4, 5, 3), np.uint8).copy(order)
    labels = [{"index": index} for index in range(3)]
    found = batch_digests(frames, [canonical_json(one) for one in labels])
    assert found == list(map(digest, frames, labels))
