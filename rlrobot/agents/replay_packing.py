"""Packs a replay buffer for a checkpoint, without loss: most next states are another's state."""

from collections.abc import Mapping

import numpy as np

# Rows that are hashed or compared at once, which bounds the temporary memory.
CHUNK_ROWS = 16_384


def pack_rows(rows: np.ndarray, state_size: int) -> dict[str, np.ndarray]:
    """Return the arrays that `unpack_rows` turns into `rows`, (count, columns), of float32.

    A row begins with a state and ends with a next state, each of `state_size` columns.
    """
    states, next_states = rows[:, :state_size], rows[:, -state_size:]
    state_hashes = _hash_rows(states)
    order = np.argsort(state_hashes, kind="stable")
    positions = np.searchsorted(state_hashes[order], _hash_rows(next_states))
    links = order[positions.clip(max=len(rows) - 1)].astype(np.int32)
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        differs = states[links[chunk]].view(np.uint32) != next_states[chunk].view(np.uint32)
        links[chunk][differs.any(axis=1)] = -1
    return {
        "storage": rows[:, :-state_size].copy(),
        "next_state_rows": links,
        "unlinked_next_states": next_states[links < 0],
    }


def unpack_rows(state: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the rows of `pack_rows`. A format-1 checkpoint has them whole, as "storage"."""
    if (links := state.get("next_state_rows")) is None:
        return state["storage"]
    storage, unlinked = state["storage"], state["unlinked_next_states"]
    next_states = storage[links, : unlinked.shape[1]]
    next_states[links < 0] = unlinked
    return np.hstack([storage, next_states])


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    weights = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64)
    chunks = np.split(rows.view(np.uint32), range(CHUNK_ROWS, len(rows), CHUNK_ROWS))
    return np.concatenate([chunk @ weights for chunk in chunks])
