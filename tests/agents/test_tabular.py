import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlrobot
from rlrobot.agents.algorithm import EnvSpec, Resources, Transition
from rlrobot.agents.q_learning import QLearning
from rlrobot.agents.sarsa import Sarsa
from rlrobot.inference.actions import DiscreteActions


def make_agent(agent_class, space, **overrides):
    values = {"worlds": 1, "learning_rate": 0.5, "discount": 0.9, "exploration_steps": 0}
    spec = EnvSpec(space, DiscreteActions(gym.spaces.Discrete(2), (2,)), 1, 1)
    return agent_class(spec, agent_class.Settings.parse(values | overrides), Resources())


def step_agent(agent, observation, last_outcome):
    """`last_outcome` has the reward, terminated and valid of the step before `observation`."""
    agent.record_transition(Transition(*last_outcome.T, observation))
    action = agent.select_actions(observation)
    agent.update_parameters()
    return action


@pytest.mark.parametrize("agent_class", [Sarsa, QLearning])
def test_one_update_matches_a_computed_value(agent_class):
    agent, next_actions = (
        make_agent(agent_class, gym.spaces.Discrete(2), final_exploration=1),
        set(),
    )
    for _ in range(20):
        agent.table.values[:] = [[0, 0], [10, 20]]
        action = step_agent(agent, np.array([[0]]), np.array([[0, 0, 0]]))[0, 0]
        next_action = step_agent(agent, np.array([[1]]), np.array([[2, 0, 1]]))[0, 0]
        next_value = [10, 20][next_action] if agent_class is Sarsa else 20
        assert agent.table.values[0, action] == pytest.approx(0.5 * (2 + 0.9 * next_value))
        assert agent.table.values[0, 1 - action] == 0
        next_actions.add(next_action)
    assert next_actions == {0, 1}


def test_parallel_updates_are_averaged_and_resets_and_terminations_do_not_bootstrap():
    agent = make_agent(QLearning, gym.spaces.Discrete(2), worlds=3, final_exploration=0)
    agent.table.values[:] = [[0, -1], [10, 10]]
    step_agent(agent, np.zeros((3, 1)), np.zeros((3, 3)))
    step_agent(agent, np.ones((3, 1)), np.array([[1, 0, 1], [4, 1, 1], [100, 0, 0]]))
    assert agent.table.values[0, 0] == pytest.approx(0.5 * (10 + 4) / 2)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(-9, 9), min_size=2, max_size=2), st.integers(1, 9), st.integers(1, 7))
def test_each_tiling_has_its_own_cells_and_far_states_share_none(state, tilings, bins):
    space = gym.spaces.Box(-1, 1, (2,))
    table = make_agent(Sarsa, space, tilings=tilings, state_bins=(bins + 1, bins)).table
    cells = table.find_cells(np.array([state, [-1, 0], [1, 0]]))
    assert (cells // (len(table.values) // tilings) == np.arange(tilings)).all()
    assert not set(cells[1]) & set(cells[2])


@pytest.mark.parametrize("agent", ["sarsa", "q-learning"])
def test_cliff_walking_gives_sarsa_the_safe_path_and_q_learning_the_shortest(agent):
    fixed = {"final_exploration": 0.1, "exploration_steps": 0, "worlds": 32}
    policy = rlrobot.train("CliffWalking-v1", agent, steps=100_000, set=fixed).policy()
    env = gym.make("CliffWalking-v1", max_episode_steps=30)
    path, is_done = [env.reset(seed=0)[0]], False
    while not is_done:
        cell, _, terminated, truncated, _ = env.step(policy(path[-1]))
        path.append(cell)
        is_done = terminated or truncated
    assert terminated
    edge_cells = set(path) & set(range(27, 33))
    if agent == "q-learning":
        assert path == [36, *range(24, 36), 47]
    else:
        assert not edge_cells


@pytest.mark.parametrize("env", ["Quadruped-v0", "Humanoid-v5"])
def test_a_table_that_cannot_fit_is_refused_with_its_size(env, tmp_path):
    with pytest.raises(rlrobot.UsageError, match=r"needs \d\.\de\+\d+ GB.*state_bins"):
        rlrobot.train(env, "sarsa", set={"worlds": 2}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_without_discounting_more_training_keeps_the_solution(seed):
    arguments = {"preset": "paper", "seed": seed, "set": "task.is_slippery=false"}
    run = rlrobot.train("FrozenLake-v1", "q-learning", steps=12_000, **arguments)
    assert rlrobot.evaluate(run, episodes=1, env="FrozenLake-v1").results[0].return_mean == 1


def test_the_greedy_sarsa_policy_stays_optimal_with_default_settings():
    settings = ["task.is_slippery=false", "worlds=16", "exploration_steps=1e4", "judge_steps=0"]
    run = rlrobot.train("FrozenLake-v1", "sarsa", steps=30_000, set=settings)
    for steps in range(32_000, 50_000, 2_000):
        run = rlrobot.resume(run, steps=steps, env="FrozenLake-v1")
        assert rlrobot.evaluate(run, episodes=1, env="FrozenLake-v1").results[0].return_mean == 1


def test_the_step_size_decays_with_the_update_count():
    agent = make_agent(QLearning, gym.spaces.Discrete(1), final_exploration=0, cooling_visits=1)
    agent.table.values[:] = [[0, -1]]
    for is_valid in (0, 1, 1):
        step_agent(agent, np.zeros((1, 1)), np.array([[8, 1, is_valid]]))
    assert agent.table.values[0, 0] == pytest.approx(4 + 0.5 / np.sqrt(2) * 4)
