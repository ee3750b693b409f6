import gymnasium as gym
import pytest

import rlrobot
from rlrobot.mdp.registry import find_environment
from rlrobot.runs.config import resolve_config

QUADRUPED = "rlrobot/Quadruped-v0"
CONFIG = """\
# A comment with an accent: é
agent = "td3"
steps = 5000
discount = 0.5

[learning]
hidden = [32, 32]

[task.reward]
tilt = -9
"""


def make_config(overrides=(), config=None, device="cpu", env=QUADRUPED, **arguments):
    return resolve_config(env, arguments, config, overrides, device)


def test_later_sources_take_precedence(tmp_path):
    (path := tmp_path / "a.toml").write_text(CONFIG, encoding="utf-8")
    config = make_config(["discount=0.6", "reward.effort=-2", "friction=0.5,0.7"], path, seconds=3)
    assert (config.agent, config.steps, config.seconds) == ("td3", None, 3)
    assert (config.learning["discount"], config.learning["hidden"]) == (0.6, (32, 32))
    assert (config.task["reward"]["tilt"], config.task["reward"]["effort"]) == (-9, -2)
    assert config.task["friction"] == (0.5, 0.7)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CONFIG,
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("discount", "Discount")
        .replace("learning", "LEARNING")
        .replace("td3", "TD3"),
        CONFIG.replace("5000", "5e3").replace("0.5", '"0.5"'),
    ],
)
def test_encoding_letter_case_and_number_formats_do_not_matter(tmp_path, text):
    (tmp_path / "clean.toml").write_bytes(CONFIG.encode())
    (tmp_path / "other.toml").write_bytes(text.encode())
    assert make_config(config=tmp_path / "other.toml") == make_config(
        config=tmp_path / "clean.toml"
    )


def test_a_setting_given_twice_in_a_file_is_refused(tmp_path):
    (path := tmp_path / "a.toml").write_text("discount = 0.5\n[learning]\nDiscount = 0.6\n")
    with pytest.raises(rlrobot.UsageError, match="discount twice"):
        make_config(config=path)


def test_a_syntax_error_shows_its_line(tmp_path):
    (path := tmp_path / "a.toml").write_text("seed = 1\nsteps =\xa05\n", encoding="utf-8")
    with pytest.raises(rlrobot.UsageError, match=r"line 2.*'steps =\\xa05'"):
        make_config(config=path)


def test_paper_takes_nothing_from_the_task_or_the_device():
    learning = make_config(preset="paper", device="cuda").learning
    assert learning == make_config(preset="paper", env="Pendulum-v1").learning
    assert (learning["worlds"], learning["learning_rate"], learning["discount"]) == (1, 3e-4, 0.99)


def test_only_a_vectorized_task_gets_many_environments_on_a_gpu():
    assert make_config(device="cuda").learning["worlds"] == 1024
    assert make_config(device="cuda", env="Pendulum-v1").learning["worlds"] == 32


@pytest.mark.parametrize(
    ("env", "return_steps", "width"),
    [
        ("Pendulum-v1", 1, 96),
        ("HalfCheetah-v5", 1, 96),
        ("Hopper-v5", 3, 128),
        ("Ant-v5", 2, 256),
    ],
)
def test_defaults_depend_on_environment_behavior_and_not_on_its_id(env, return_steps, width):
    for env_or_factory in (env, lambda: gym.make(env)):
        learning = make_config(env=env_or_factory).learning
        assert (learning["return_steps"], learning["hidden"][0]) == (return_steps, width)


def test_defaults_follow_environment_arguments_and_overrides_take_precedence():
    no_termination = "task.terminate_when_unhealthy=false"
    assert make_config([no_termination], env="Hopper-v5").learning["return_steps"] == 1
    assert (
        make_config([no_termination, "return_steps=5"], env="Hopper-v5").learning["return_steps"]
        == 5
    )


def test_gymnasium_ids_take_precedence():
    assert find_environment("Hopper-v5") == "Hopper-v5"
    assert find_environment("Hopper-v0") == find_environment("rlrobot/Hopper-v0")
    assert find_environment("toys:toys/Counting-v0") == "toys/Counting-v0"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learning_rat=1", "Did you mean learning_rate"),
        ("task.frction=1", "Did you mean friction"),
        ("reward.foot_slp=1", "Did you mean foot_slip"),
        ("discount=1.5", "discount must be at least 0 and at most 1, not 1.5"),
        ("discount=nan", "discount"),
        ("discount=0,9", "decimal point"),
        ("hidden=64,0", "hidden.1 must be at least 1 and at most 16,384"),
        ("friction=2,1", "in that order, within 0.01 to 5"),
        ("precision=half", "'auto', 'float32' or 'bfloat16'"),
        ("discount.x=1", "discount"),
        ("discount", "KEY=VALUE"),
        ("seed=-1", "seed must be at least 0"),
        ("seed=true", "seed"),
    ],
)
def test_invalid_settings_are_explained(override, message):
    with pytest.raises(rlrobot.UsageError, match=message):
        make_config([override])


def test_an_explicit_discount_is_constant_by_default():
    for overrides, late_discount in [
        ((), 0.993),
        ("discount=0.9", 0),
        (["discount=0.9", "late_discount=1"], 1),
    ]:
        assert make_config(overrides, env="Hopper-v5").learning["late_discount"] == late_discount


def test_a_balancing_robot_has_a_longer_horizon():
    quadruped, hopper = (
        make_config((), env=f"rlrobot/{name}-v0") for name in ("Quadruped", "Hopper")
    )
    for name in ("discount", "late_discount", "return_steps"):
        assert quadruped.learning[name] < hopper.learning[name]


@pytest.mark.parametrize(
    ("overrides", "step_s"),
    [((), 0.01), (["control_period_s=0.025"], 0), (["physics_step_s=0.002"], 0)],
)
def test_training_has_longer_physics_steps_only_where_they_fit(overrides, step_s):
    config = make_config(overrides, env="rlrobot/Quadruped-v0")
    assert config.learning["training_step_s"] == step_s and config.task["physics_step_s"] <= 0.005
