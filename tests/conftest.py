import gymnasium as gym
import numpy as np
import pytest

import rlrobot
from rlrobot.agents.algorithm import EnvSpec, Resources, Transition
from rlrobot.agents.registry import get_agent_class


@pytest.fixture(scope="session")
def tiny():
    """Settings of a small off-policy agent that runs eagerly, so that nothing is compiled."""
    return {
        "worlds": 4,
        "hidden": (16,),
        "batch_size": 16,
        "warmup_steps": 40,
        "updates": 2,
        "replay_size": 300,
        "compile": False,
    }


@pytest.fixture(scope="session")
def tiny_for(tiny):
    """A function from an agent's name to the equivalent of `tiny` for that agent."""
    on_policy = {name: tiny[name] for name in ("worlds", "hidden", "batch_size", "compile")}
    on_policy |= {"rollout_steps": 8, "epochs": 2}
    by_family = {"tabular": {"worlds": 4}, "on_policy": on_policy}
    return lambda agent: by_family.get(get_agent_class(agent).family, tiny)


@pytest.fixture(autouse=True)
def _use_temp_working_directory(tmp_path, monkeypatch):
    """Keep default run directories and MuJoCo's log file out of the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def walker_run(tmp_path_factory, tiny):
    """A quadruped run of 400 steps. Tests must not change its directory."""
    out = tmp_path_factory.mktemp("walker") / "run"
    return rlrobot.train("Quadruped-v0", steps=400, device="cpu", set=tiny, out=out)


@pytest.fixture
def no_compiler(monkeypatch):
    """With this, compile=true traces, and uses the update thread, but compiles nothing."""
    monkeypatch.setenv("CXX", "no-such-compiler")


@pytest.fixture
def no_plot_images(monkeypatch):
    """Omit the images, maps and command rollouts, which are most of a report's cost."""
    monkeypatch.setattr("rlrobot.reporting.figures.Plot.to_data_url", lambda plot: "")
    monkeypatch.setattr("rlrobot.reporting.report.plot_state_maps", lambda *_: [])
    monkeypatch.setattr("rlrobot.reporting.report.record_command_tracking", lambda _: None)


@pytest.fixture
def make_algorithm():
    """A function that returns a neural algorithm for 8 environments, without a runner.

    The actor has 5 inputs and the critic 7. A replay buffer is full of the same synthetic
    transitions on every device.
    """
    import torch

    from rlrobot.agents.devices import use_device

    def make(agent, device="cpu", action_space=None, uncompiled_steps=0, **overrides):
        agent_class = get_agent_class(agent)
        is_off_policy = agent_class.family == "neural"
        values = {"worlds": 8, "hidden": (32, 32), "precision": "float32", "compile": False}
        if is_off_policy:
            values |= {"batch_size": 64, "replay_size": 500, "warmup_steps": 0}
        else:
            values |= {"batch_size": 16, "rollout_steps": 4, "epochs": 2}
        settings = agent_class.Settings.parse(values | overrides)
        action_space = action_space or gym.spaces.Box(-1, 1, (4,))
        actions = agent_class.make_action_codec(action_space, settings, agent)
        spec = EnvSpec(gym.spaces.Box(-np.inf, np.inf, (5,)), actions, 5, 7)
        resources = Resources(device, uncompiled_steps=uncompiled_steps)
        algorithm = agent_class.create_algorithm(spec, settings, resources)
        if is_off_policy:
            buffer = algorithm.replay_buffer
            rows = torch.randn(buffer.storage.shape, generator=torch.Generator().manual_seed(0))
            _, action, _, discount, _ = rows.split(buffer.column_sizes, dim=1)
            is_continuous = actions.bins is None
            action.copy_(action.tanh() if is_continuous else action.abs().clamp(max=4).floor())
            discount.copy_(0.9 * (discount > -1))
            buffer.storage.copy_(rows)
            buffer.added_count.fill_(buffer.capacity)
        return algorithm

    with use_device(torch.device("cpu"), 1):
        yield make


@pytest.fixture(scope="session")
def step_algorithm():
    """A function that steps a result of `make_algorithm` on data that depend on the step alone."""

    def step(algorithm, vector_step_count=1):
        for _ in range(vector_step_count):
            observation, next_observation = (
                np.random.default_rng(algorithm.step_count + offset).normal(size=(8, 7))
                for offset in (0, 8)
            )
            algorithm.select_actions(np.float32(observation))
            reward, is_valid = np.float32(next_observation[:, 0]), np.ones(8, bool)
            transition = Transition(reward, reward > 1, is_valid, np.float32(next_observation))
            algorithm.record_transition(transition)
            algorithm.update_parameters()

    return step
