import gymnasium as gym
import numpy as np
import pytest
import torch
import toys  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st

import rlrobot
from rlrobot.agents.normalizers import MIN_SCALE, RewardNormalizer, RunningMeanStd
from rlrobot.agents.replay_buffer import ReplayBuffer
from rlrobot.agents.replay_packing import unpack_rows
from rlrobot.agents.settings import AgentSettings
from rlrobot.core.state import read_state

CONTINUES, TERMINATES, TRUNCATES, DIVERGES = range(4)


def compute_reference_transitions(events, n, discount):
    """Apply the definition. State t is the number t, and step t has the reward t + 1."""
    transitions, episode, resetting = [], [], False
    for t, event in enumerate([*events, None]):
        if resetting and event is not None:
            resetting = False
            continue
        if event in (CONTINUES, TERMINATES, TRUNCATES):
            episode.append(t)
        if event != CONTINUES:
            for start in range(len(episode)):
                steps = episode[start : start + n]
                total = sum(discount**k * (step + 1) for k, step in enumerate(steps))
                final = event == TERMINATES and steps[-1] == t
                transitions.append(
                    (steps[0], total, discount ** len(steps) * (not final), steps[-1] + 1)
                )
            episode, resetting = [], True
    return [row for row in transitions if row[0] + n <= len(events)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(*[st.sampled_from([0, 0, 0, 1, 2, 3])] * 2), min_size=6, max_size=30),
    st.integers(1, 4),
    st.sampled_from([5, 100]),
)
def test_n_step_transitions_match_a_reference_loop(events, n, capacity):
    buffer = ReplayBuffer(2, 1, AgentSettings(worlds=2, return_steps=n, replay_size=capacity))
    state, ended = torch.tensor([[0.0, 0], [0, 1]]), torch.zeros(2, dtype=torch.bool)
    for t, event in enumerate(torch.tensor(events)):
        buffer.add_action(state, torch.full((2, 1), -t))
        state = state + torch.tensor([1, 0])
        is_valid = ~ended & (event != DIVERGES)
        outcome = torch.stack(
            [torch.full((2,), t + 1.0), is_valid & (event == TERMINATES), is_valid], 1
        )
        buffer.add_outcome(outcome, state, torch.tensor(0.5))
        ended = ~ended & (event != CONTINUES)

    expected = sorted(
        (start, env_index, -start, total, weight, end, env_index)
        for env_index in range(2)
        for start, total, weight, end in compute_reference_transitions(
            [e[env_index] for e in events], n, 0.5
        )
    )
    assert buffer.added_count == len(expected)
    stored_rows = buffer.storage[: min(len(expected), capacity)]
    assert sorted(map(tuple, stored_rows.tolist())) == expected[-capacity:]


@pytest.mark.parametrize("recency", [0, 1])
@pytest.mark.parametrize("added_count", [4, 6])
def test_sampling_frequencies_follow_recency(recency, added_count):
    buffer = ReplayBuffer(
        1, 1, AgentSettings(worlds=1, replay_size=4, batch_size=40_000, recency=recency)
    )
    for number in range(added_count):
        buffer.storage[number % 4] = number
    buffer.added_count.fill_(added_count)
    torch.manual_seed(0)
    fractions = np.bincount(buffer.sample(1).reward.long() - (added_count - 4)) / 40_000
    np.testing.assert_allclose(
        fractions, [1, 3, 5, 7] / np.float64(16) if recency else 0.25, atol=0.01
    )


def test_running_statistics_match_numpy():
    rows = np.random.default_rng(0).normal([1000, 0], [0.1, 5], (90, 2)).astype(np.float32)
    statistics = RunningMeanStd(2)
    for part in np.split(rows, [1, 30, 35]):
        statistics.update(torch.from_numpy(part))
    np.testing.assert_allclose(statistics.mean, rows.astype(float).mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(statistics.scale, rows.astype(float).std(axis=0), rtol=1e-5)


class Sensors(gym.Env):
    """Readings of unit variance and known autocorrelation, far from zero. The last is constant."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))
    autocorrelation = np.array([0.9, 0.25, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.np_random.normal(size=3)
        return self.step(None)[0], {}

    def step(self, action):
        innovation = np.sqrt(1 - self.autocorrelation**2) * self.np_random.normal(size=3)
        self.reading = self.autocorrelation * self.reading + innovation
        return np.append(100 + self.reading, 0), 0.0, False, self.np_random.random() < 0.3, {}


def test_damp_jitter_scales_down_inputs_with_low_autocorrelation(tiny):
    settings = tiny | {"worlds": 32, "damp_jitter": True, "warmup_steps": 12_000}
    run = rlrobot.train(Sensors, steps=12_200, set=settings)
    scale = rlrobot.load(run.path).network.scale
    np.testing.assert_allclose(1 / scale[:3], [1, 0.5, 0.1], rtol=0.12)
    assert scale[3] == pytest.approx(10 * MIN_SCALE)


def test_rewards_are_scaled_by_the_discounted_return():
    normalizer = RewardNormalizer(1)
    for reward, is_valid in [(2, 1), (2, 1), (9, 0), (4, 1)]:  # the returns are 2, 3, 0 and 4
        normalizer.update(torch.tensor([reward]), torch.tensor([is_valid]), torch.tensor(0.5))
    assert normalizer.normalize(torch.ones(1)).item() == pytest.approx(1 / (29 / 4) ** 0.5)


def read_replay_storage(run):
    return unpack_rows(
        read_state(run.path / "checkpoint.safetensors")["algorithm"]["replay_buffer"]
    )


@pytest.mark.parametrize("is_vectorized", [True, False])
def test_truncation_bootstraps_from_the_final_observation_and_termination_does_not(
    tiny, is_vectorized
):
    # A single environment has index 0, so it terminates at step 3 unless a wrapper truncates it.
    env = (
        "toys/Counting-v0"
        if is_vectorized
        else lambda: gym.make("toys/Counting-v0", max_episode_steps=2)
    )
    run = rlrobot.train(env, steps=600, set=tiny | {"return_steps": 1, "discount": 0.5})
    transitions = {
        (row[0] % 2, row[1], row[3], row[4], row[6]) for row in read_replay_storage(run).tolist()
    }
    if is_vectorized:
        terminating = {(0, t, t + 1, 0.5 * (t < 2), t + 1) for t in range(3)}
        assert transitions == terminating | {(1, t, t + 1, 0.5, t + 1) for t in range(5)}
    else:
        assert transitions == {(0, 0, 1, 0.5, 1), (0, 1, 2, 0.5, 2)}


def test_a_diverged_step_never_enters_replay_and_is_counted(tiny, capsys):
    run = rlrobot.train("toys/Exploding-v0", steps=80, set=tiny | {"discount": 1})
    rows = read_replay_storage(run)
    assert {tuple(row) for row in rows[rows[:, 0] == 1][:, [1, 3, 4, 6]]} == {
        (0, 3, 1, 2),
        (1, 2, 1, 2),
    }
    assert "diverged in 5 episodes" in capsys.readouterr().err
    log = np.genfromtxt(run.path / "progress.csv", delimiter=",", names=True)
    assert log["diverged"] == 5
