"""A decoder's past grows in place, and every output still behaves as an array of its own."""

import os
import warnings

import numpy as np
import pytest

import tenon as tn
from tenon.inference import kv_cache
from tenon.inference.memory_file import can_detect_writes
from tenon.ops.decoding import _kv_cache_update
from tests.onnx.peer import assert_agree, normal, onnx_runtime, parsed

PAST = "float[batch, 2, past_length, 16]"
SIGNATURE = f"""
    decoder (float[batch, new, 64] q, float[batch, new, 32] kv, int32[batch] last,
             int64[batch, total] mask, {PAST} past_key, {PAST} past_value)
    => (float[batch, new, 64] y, float[batch, 2, n, 16] key, float[batch, 2, n, 16] value)
"""
BODIES = {
    "Attention": """{
        y, key, value = Attention <q_num_heads=4, kv_num_heads=2, is_causal=1>
            (q, kv, kv, , past_key, past_value)
    }""",
    "GroupQueryAttention": """{
        sizes = Shape <start=1> (mask)
        length = Cast <to=6> (sizes)
        y, key, value = com.microsoft.GroupQueryAttention <num_heads=4, kv_num_heads=2>
            (q, kv, kv, past_key, past_value, last, length)
    }""",
}
EMPTY = [np.zeros((2, 2, 0, 16), np.float32)] * 2


class Decoder:
    """Runs Tenon, and checks each step against ONNX Runtime on a copy of the same past."""

    def __init__(self, op):
        model = parsed(SIGNATURE + BODIES[op], opset=23)
        self.predictor = tn.inference.Predictor(model.SerializeToString())
        self.peer = onnx_runtime(model)
        self.steps = 0

    def step(self, past, new=1, shorter_by=0):
        self.steps += 1
        total = past[0].shape[2] + new
        inputs = {
            "q": normal(2, new, 64, seed=self.steps),
            "kv": normal(2, new, 32, seed=self.steps),
            "last": np.int32([total - 1, total - 1 - shorter_by]),
            "mask": np.ones((2, total), np.int64),
            "past_key": past[0],
            "past_value": past[1],
        }
        expected = self.peer({name: np.array(x) for name, x in inputs.items()})
        outputs = list(self.predictor.run(inputs).values())
        assert_agree(outputs, expected, 1e-5)
        return outputs[1:]

    def history(self, steps):
        """The pasts after a prompt and after each of some tokens."""
        pasts = [self.step(EMPTY, new=3)]
        for _ in range(steps):
            pasts.append(self.step(pasts[-1]))
        return pasts


@pytest.fixture(scope="module", params=BODIES)
def decoder(request):
    return Decoder(request.param)


@pytest.fixture(autouse=True)
def _share_small_pasts(monkeypatch):
    monkeypatch.setattr(kv_cache, "MIN_SHARED_BYTES", 0)
    monkeypatch.setattr(kv_cache, "_SPARE_ROWS", 8)


def is_in_place(past):
    return not past[0].flags.c_contiguous


def needs_page_table():
    if not can_detect_writes():
        pytest.skip("this system cannot tell whether a private mapping was written")


def test_one_graph_serves_an_empty_past_and_a_growing_one(decoder):
    with warnings.catch_warnings(action="error"):
        decoder.history(2)
    assert len(decoder.predictor._model._engines) == 1


def test_a_past_grows_in_one_buffer_until_that_is_full(decoder):
    needs_page_table()
    before = set(kv_cache._buffers)
    pasts = decoder.history(22)
    # The first buffer has no gaps once it holds 8 + 2 * 3 rows. Eight ordinary outputs follow.
    assert list(map(is_in_place, pasts)) == [False] + [True] * 10 + [False] * 9 + [True] * 3
    assert len(set(kv_cache._buffers) - before) == 2
    del pasts
    assert set(kv_cache._buffers) <= before


def test_a_write_to_one_output_changes_no_other(decoder):
    pasts = decoder.history(4)
    copies = [[np.array(x) for x in past] for past in pasts]
    pasts[2][1][1, 1, 0, 5] = copies[2][1][1, 1, 0, 5] = 7
    decoder.step(pasts[4])
    decoder.step(pasts[2])
    pasts[4][0][...] = copies[4][0][...] = pasts[4][0][::-1].copy()
    decoder.step(decoder.step(pasts[4]))
    np.testing.assert_equal(pasts, copies)


def test_a_past_may_be_continued_twice_reordered_or_cut(decoder):
    *_, past = decoder.history(2)
    first = decoder.step(past)
    copies = [np.array(x) for x in first]
    second = decoder.step(past, new=1)
    decoder.step(second)
    for change in (lambda x: x[[1, 1]], lambda x: x[::-1], lambda x: x[:, :, :-2]):
        decoder.step(list(map(change, first)))
    decoder.step([first[0], second[1]])
    decoder.step([first[0], first[0]])
    np.testing.assert_equal(first, copies)
    assert is_in_place(decoder.step(first)) == can_detect_writes()


def test_rows_that_nobody_holds_are_written_again(decoder):
    needs_page_table()
    *_, past = decoder.history(2)
    assert [is_in_place(decoder.step(past)) for _ in range(3)] == [True] * 3


def test_a_shorter_sequence_in_a_batch_does_not_overwrite_its_past():
    decoder = Decoder("GroupQueryAttention")
    *_, past = decoder.history(2)
    copies = [np.array(x) for x in past]
    decoder.step(past, shorter_by=2)
    np.testing.assert_equal(past, copies)


def test_new_rows_can_start_only_at_0_after_an_empty_past():
    update = tn.compile(lambda past, new, starts: _kv_cache_update(past, new, starts, size=5))
    past, new = tn.zeros(2, 2, 0, 16), tn.randn(2, 2, 3, 16)
    expected = np.pad(new.numpy(), [(0, 0), (0, 0), (0, 2), (0, 0)])
    np.testing.assert_array_equal(update(past, new, tn.tensor([0, 0])).numpy(), expected)
    with pytest.raises(IndexError, match="start at 2, but the cache allows 0 to 0"):
        update(past, new, tn.tensor([0, 2]))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_buffer_is_written_after_a_fork(decoder):
    *_, past = decoder.history(2)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    assert not is_in_place(decoder.step(past))


def test_a_system_without_a_page_table_copies(decoder, monkeypatch):
    monkeypatch.setattr(kv_cache, "can_detect_writes", lambda: False)
    assert not any(map(is_in_place, decoder.history(3)))
