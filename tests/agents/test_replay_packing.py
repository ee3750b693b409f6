import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rlrobot.agents.replay_packing import pack_rows, unpack_rows

# Few distinct values make many states equal. The last three differ only in their bits.
VALUES = st.sampled_from([1.0, np.nan, 0.0, -0.0])


@settings(derandomize=True, deadline=None)
@given(arrays(np.float32, st.tuples(st.integers(0, 30), st.just(7)), elements=VALUES))
def test_packing_keeps_every_bit(rows):
    assert unpack_rows(pack_rows(rows, 2)).tobytes() == rows.tobytes()


def test_consecutive_transitions_share_their_states():
    states = np.random.default_rng(0).normal(size=(40_003, 50)).astype(np.float32)
    rows = np.hstack([states[:-3], states[:-3, :4], states[3:]])
    packed = pack_rows(rows, 50)
    np.testing.assert_array_equal(packed["unlinked_next_states"], states[-3:])
    assert sum(array.nbytes for array in packed.values()) < 0.53 * rows.nbytes
    np.testing.assert_array_equal(unpack_rows(packed), rows)
