"""A saved policy's Q-values, and a run's value function, against the torch networks."""

import tarfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlrobot
from rlrobot.agents.actor_critic import action_values
from rlrobot.agents.registry import get_agent_class
from rlrobot.inference.actions import DiscreteActions
from rlrobot.inference.policy import Policy
from rlrobot.inference.tile_coding import QTable
from rlrobot.mdp.registry import get_task_class
from rlrobot.runs.defaults import get_fast_defaults
from rlrobot.runs.value_function import load_value_function

FIXTURES = Path(__file__).parent.parent / "fixtures"
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
EXACT = {"precision": "float32", "averaging_rate": 1}


class Capture(rlrobot.Callback):
    def on_training_end(self, runner):
        self.algorithm = runner.algorithm


def train_door(agent, settings):
    capture = Capture()
    run = rlrobot.train("Door-v0", agent, steps=64, device="cpu", set=settings, callbacks=[capture])
    return run, capture.algorithm


def get_reward_factor(algorithm):
    """The factor from a stored reward to the reward that the critic trains on."""
    algorithm.replay_buffer.storage.fill_(1)
    return float(algorithm.sample(1).reward[0])


@pytest.mark.parametrize(
    ("space", "overrides", "shape"),
    [
        (gym.spaces.Discrete(3, start=2), {}, (3,)),
        (gym.spaces.Box(-2, 2, (2,)), {"action_bins": (2, 3), "dueling": False}, (6,)),
        (gym.spaces.Box(-2, 2, (4,)), {"action_bins": (5, 5, 3, 5)}, (4, 5)),
    ],
)
def test_dqn_q_values_equal_torch_in_units_of_return(
    space, overrides, shape, make_algorithm, step_algorithm
):
    algorithm = make_algorithm("dqn", action_space=space, **overrides, **EXACT)
    step_algorithm(algorithm, 3)
    policy = Policy.from_state_dict(algorithm.export_policy().state_dict())
    rows = np.float32(np.random.default_rng(0).normal(size=(20, 7)))
    model, observation = algorithm.model, rows[:, :5]
    state = algorithm.normalize_observation(torch.from_numpy(rows))
    expected = (model.compute_q_values(model.q_network, state) + model.padding).detach().numpy()
    factor = get_reward_factor(algorithm)
    assert factor > 2

    q_values, actions = policy.get_q_values(observation), policy.list_actions()
    np.testing.assert_allclose(q_values, expected.reshape(20, *shape) / factor, **TOLERANCE)
    np.testing.assert_allclose(policy.get_q_values(observation[3]), q_values[3], **TOLERANCE)
    indices = q_values.argmax(axis=-1)
    greedy = actions[indices] if len(shape) == 1 else actions[np.arange(4), indices]
    np.testing.assert_array_equal(greedy, policy(observation))


def test_q_table_values_and_their_actions():
    values = np.float32([[1, 2, 3], [6, 5, 4]])
    table = QTable(np.zeros(1), np.ones(1), np.array([2]), np.zeros((1, 1)), values)
    actions = DiscreteActions(gym.spaces.Box(0, 10, (1,)), [3])
    policy = Policy(gym.spaces.Box(0, 1, (1,)), actions, table)
    assert policy.get_q_values([0.7]).tolist() == [6, 5, 4]
    assert policy.get_q_values([[0.2], [0.7]]).tolist() == values.tolist()
    assert policy.list_actions().tolist() == [[0], [5], [10]]


@pytest.mark.parametrize(
    ("agent", "space", "cause"),
    [("ppo", gym.spaces.Discrete(3), "logits"), ("sac", None, "continuous")],
)
def test_other_policies_have_no_q_values(agent, space, cause, make_algorithm):
    policy = make_algorithm(agent, action_space=space).export_policy()
    with pytest.raises(rlrobot.UsageError, match=f"no Q-values.*{cause}"):
        policy.get_q_values(np.zeros(5))


@pytest.mark.parametrize(
    ("agent", "overrides"),
    [
        ("ddpg", {"normalise_rewards": False, "normalise_observations": False}),
        ("td3", {"observations": "error_deg,speed_deg_s", "activation": "elu"}),
        ("sac", {"observations": "error_deg,speed_deg_s", "privileged": False}),
        ("ppo", {"observations": "error_deg,speed_deg_s"}),
    ],
)
def test_value_function_equals_the_torch_critic_in_units_of_return(agent, overrides, tiny_for):
    run, algorithm = train_door(agent, tiny_for(agent) | EXACT | overrides)
    rows = np.float32(np.random.default_rng(0).normal(0, 20, size=(20, 5)))
    observation, privileged = np.hsplit(rows, [algorithm.spec.observation_size])
    inputs = torch.from_numpy(rows[:, : algorithm.spec.critic_observation_size])
    model, state = algorithm.model, algorithm.normalize_observation(inputs)
    if agent == "ppo":
        statistics = algorithm.value_normalizer
        assert statistics.mean > 1
        expected = statistics.mean + statistics.scale * model.compute_values(state)
    else:
        expected = action_values(model.critics, state, model.predict(state)).amin(dim=0)
        expected = expected / get_reward_factor(algorithm)
    actual = load_value_function(run).compute_values(observation, privileged)
    np.testing.assert_allclose(actual, expected.detach(), **TOLERANCE)


def test_a_dqn_file_without_q_values_gets_them_from_its_checkpoint(tiny, monkeypatch):
    run, _ = train_door("dqn", tiny)
    policy, observation = run.policy(), np.float32(np.random.default_rng(0).normal(size=(20, 5)))
    expected, policy.q_layer = policy.get_q_values(observation).max(axis=1), None
    monkeypatch.setattr(run, "policy", lambda: policy)
    actual = load_value_function(run).compute_values(observation, None)
    np.testing.assert_allclose(actual, expected, **TOLERANCE)


@pytest.mark.parametrize("run_format", [1, 2])
def test_archived_runs_have_values(run_format):
    with tarfile.open(FIXTURES / f"format{run_format}.tar.xz") as archive:
        archive.extractall(filter="data")
    for agent in ("dqn", "ddpg", "td3", "sarsa"):
        run = rlrobot.Run(f"runs/{agent}")
        observation = np.random.default_rng(0).normal(
            size=(4, *run.policy().observation_space.shape)
        )
        values = load_value_function(run).compute_values(observation, None)
        assert values.shape == (4,) and np.isfinite(values).all()
    policy = rlrobot.load("runs/dqn")
    assert policy.has_q_values == (run_format > 1)
    if run_format == 1:
        with pytest.raises(rlrobot.UsageError, match="resumed"):
            policy.get_q_values(np.zeros(policy.observation_space.shape))


@pytest.mark.parametrize(
    "name", ["Door", "CartBalance", "CartSwingUp", "CartStop", "Hopper", "Quadruped"]
)
def test_discrete_agents_have_the_same_default_action_bins(name):
    task = get_task_class(env := f"rlrobot/{name}-v0")
    defaults = task.get_default_hyperparameters(task.configure({}))
    bins = {
        get_agent_class(agent)
        .Settings.parse(get_fast_defaults(agent, env, {}, defaults, "cpu"))
        .action_bins
        for agent in ("sarsa", "q-learning", "dqn")
    }
    assert len(bins) == 1
