from pathlib import Path

import pytest

import rlrobot
from rlrobot.agents.registry import AGENTS, get_agent_class
from rlrobot.mdp.registry import get_task_class
from rlrobot.runs.config import RunConfig, resolve_config
from rlrobot.runs.foreign_keys import CONVERSIONS, FOREIGN_NAMES


def get_error(agent, overrides=(), config=None, env="rlrobot/Door-v0"):
    with pytest.raises(rlrobot.UsageError) as error:
        resolve_config(env, {"agent": agent}, config, overrides, "cpu")
    return str(error.value)


@pytest.mark.parametrize(
    ("agent", "key", "expected"),
    [
        ("sac", "gamma", "discount"),
        ("sarsa", "Gamma", "discount"),
        ("td3", "tau", "target_rate"),
        ("ppo", "num_envs", "worlds"),
        ("sac", "num-envs", "worlds"),
        ("dqn", "buffer_size", "replay_size"),
        ("dqn", "epsilon", "final_exploration"),
        ("q-learning", "epsilon", "final_exploration"),
        ("ppo", "epsilon", "clip_range"),
        ("sac", "n_steps", "return_steps"),
        ("ppo", "n_steps", "rollout_steps"),
        ("ppo", "log_std_init", "initial_std, which is exp(log_std_init)"),
        ("ppo", "buffer_size", "replay_size, which does not apply here"),
    ],
)
def test_a_foreign_key_is_answered_with_the_rlrobot_setting(agent, key, expected):
    Path("bare.toml").write_text(f"{key} = 1")
    Path("section.toml").write_text(f"[learning]\n{key} = 1")
    messages = [get_error(agent, f"{prefix}{key}=1") for prefix in ("", "learning.")]
    messages += [get_error(agent, config=name) for name in ("bare.toml", "section.toml")]
    messages.append(get_error(agent, {key: 1}, env="Pendulum-v1"))
    for message in messages:
        assert message.startswith(f"Unknown setting {key!r}. rlrobot calls it {expected}.")


def test_every_answer_is_a_setting_and_no_foreign_name_is():
    classes = [RunConfig, get_task_class("rlrobot/Quadruped-v0").Settings]
    classes += [get_agent_class(agent).Settings for agent in AGENTS]
    names = {name for settings_class in classes for name in settings_class.model_fields}
    assert FOREIGN_NAMES.keys() - names == set()
    foreign_names = set(" ".join(FOREIGN_NAMES.values()).split())
    assert not foreign_names & names
    assert CONVERSIONS.keys() <= foreign_names
