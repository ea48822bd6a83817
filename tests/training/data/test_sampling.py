"""Source mixtures and the replay buffer."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.training.data.sampling import ReplayBuffer, SampleSource, mix_sources


def create_indexed_source(name, epoch_size=None):
    """Create a source whose samples are `[name, index]`."""
    return SampleSource(
        lambda count, _, start: torch.tensor([[name, start + index] for index in range(count)]), "", epoch_size
    )


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.floats(0.01, 9), min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 2))
def test_sources_match_weights_and_are_read_sequentially(weights, batch_size, per_image):
    mixture = mix_sources([(weight, create_indexed_source(name)) for name, weight in enumerate(weights)], per_image)
    batches = [mixture.sample_batch(batch_size, 0, start) for start in range(0, 30 * batch_size, batch_size)]
    assert {len(each) for each in batches} == {batch_size * per_image}
    names, indices = torch.cat(batches).T
    for name, weight in enumerate(weights):
        source_indices = indices[names == name].tolist()
        assert source_indices == list(range(len(source_indices)))
        assert len(source_indices) == pytest.approx(
            len(names) * weight / sum(weights), abs=len(weights)
        )  # Each rounds up.


def test_epoch_size_follows_first_finite_source():
    assert mix_sources([(3, create_indexed_source(0)), (1, create_indexed_source(1, epoch_size=10))]).epoch_size == 40
    assert (
        mix_sources(
            [(1, create_indexed_source(0, epoch_size=10)), (1, create_indexed_source(1))], per_image=2
        ).epoch_size
        == 10
    )
    assert mix_sources([(1, create_indexed_source(0))]).epoch_size is None


def test_replay_buffer_respects_reuse_count_and_evicts_old_samples():
    seeds = []

    def generate(count, seed, _):
        seeds.append(seed)
        return torch.tensor([1, -1]).view(1, 2, 1, 1).expand(count, -1, -1, -1) * len(seeds)

    buffer = ReplayBuffer(generate, reuse_count=5)
    batches = [buffer(64, step, 0) for step in range(200)]
    assert len(set(seeds)) == len(seeds) == 200 // 5
    assert all(torch.equal(batch[:, 0], -batch[:, 1]) for batch in batches)
    buffered_batch_count = len(buffer.samples) // 64
    assert buffered_batch_count < len(seeds)
    assert len(seeds) - buffered_batch_count < batches[-1][:, 0].min() < len(seeds) - buffered_batch_count / 2
