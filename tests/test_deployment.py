import json

import numpy as np
import onnx
import onnxruntime
import pytest
import toys
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import rlrobot


def make_feeds(space, value, name="observation"):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.spaces if isinstance(space, spaces.Dict) else range(len(space))
        return {
            k: v
            for key in keys
            for k, v in make_feeds(space[key], value[key], f"{name}.{key}").items()
        }
    is_integer = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return {name: value.astype(np.int64 if is_integer else np.float32)}


@pytest.mark.parametrize(
    ("agent", "observations", "actions"),
    [("sac", space, toys.UNEVEN) for space in toys.OBSERVATION_SPACES]
    + [("td3", toys.BOX, space) for space in toys.BOX_ACTION_SPACES]
    + [("ppo", toys.BOX, space) for space in toys.BOX_ACTION_SPACES + toys.DISCRETE_ACTION_SPACES]
    + [("ddpg", toys.BOX, toys.UNEVEN)]
    + [("dqn", toys.BOX, space) for space in toys.BOX_ACTION_SPACES + toys.DISCRETE_ACTION_SPACES],
    ids=str,
)
def test_onnx_actions_match_the_loaded_policy(agent, observations, actions, tiny_for):
    preset = "paper" if agent == "ddpg" else "fast"
    run = rlrobot.train(
        lambda: toys.Guessing(observations, actions),
        agent,
        steps=60,
        preset=preset,
        set=tiny_for(agent),
    )
    path = rlrobot.export(run, "policy.onnx")
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(str(path))
    for row_count in (1, 33):
        batch = batch_space(observations, row_count)
        batch.seed(0)
        observation = batch.sample()
        (action,) = session.run(None, make_feeds(observations, observation))
        np.testing.assert_allclose(action, run.policy()(observation), atol=1e-5, rtol=0)


def test_a_walkers_metadata_describe_its_interface(walker_run):
    model = onnx.load(rlrobot.export(walker_run, "policy.onnx"))
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["joints"][:3] == ["front_left_abduction", "front_left_hip", "front_left_knee"]
    assert metadata["pose_rad"][:3] == [0, 0.8, -1.6]
    assert metadata["control_period_s"] == 0.02
    assert sum(width for _, width in metadata["observation_layout"]) == 74


def test_a_q_table_cannot_be_exported():
    with pytest.raises(rlrobot.UsageError, match="Only neural agents"):
        rlrobot.export(rlrobot.train("Door-v0", "sarsa", steps=1), "policy.onnx")
