"""The data behind the report's plots, and the files that they are saved to."""

from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import gymnasium as gym
import matplotlib
import numpy as np
import pytest

import rlrobot
from rlrobot.evaluation.episode_runner import EPISODE_BATCH_SIZE
from rlrobot.evaluation.evaluate import PolicyEvaluator
from rlrobot.evaluation.render import list_video_panels
from rlrobot.mdp.factory import get_reset_seed
from rlrobot.mdp.state_slice import observe_slice
from rlrobot.reporting import command_tracking, locomotion_plots, state_maps
from rlrobot.reporting.command_tracking import CommandEpisode, CommandTracking
from rlrobot.reporting.entries import EvaluatedRun
from rlrobot.reporting.figures import Plot, create_axes
from rlrobot.reporting.groups import RunGroup
from rlrobot.reporting.plot_files import PlotWriter
from rlrobot.reporting.plots import plot_curves
from rlrobot.reporting.styles import assign_styles

STYLES = assign_styles(["a", "b"])


def make_entry(run):
    """An `EvaluatedRun` without its evaluation."""
    return EvaluatedRun(PolicyEvaluator(rlrobot.open_policy(run), 1, 0), None, [])


def observe_grid(name, slice_index=0, **settings):
    envs = gym.make_vec(f"rlrobot/{name}-v0", 3, **settings)
    envs.reset(seed=0)
    return observe_slice(envs.task, envs.task.state_slices[slice_index])


@pytest.mark.parametrize(
    ("name", "slice_index", "expected"),
    [
        ("Door", 0, [50, -120, 105, 1, -1]),
        ("CartBalance", 0, [0, 0, 0.20944, -1.74533, 0.97815, 0.20791]),
        ("CartStop", 0, [0, -1, 0]),
        ("CartStop", 1, [3, -1, 1]),
    ],
)
def test_observation_at_the_highest_x_and_lowest_y(name, slice_index, expected):
    observation, privileged = observe_grid(name, slice_index)
    np.testing.assert_allclose(observation[2], expected, atol=1e-4)
    assert len(observation) == 9 and privileged is None


def test_slice_observations_have_history_and_privileged_inputs_but_no_noise():
    terms = {"observations": {"error_deg": {"noise": 5}}}
    observation, privileged = observe_grid(
        "Door", observations=["error_deg", "error_deg[-1]"], terms=terms
    )
    np.testing.assert_allclose(observation[:3], [[-50, -50], [0, 0], [50, 50]], atol=1e-4)
    np.testing.assert_allclose(privileged[::3, 0], [-120, 0, 120], atol=1e-4)


def test_maps_show_the_policy_at_their_coordinates_on_shared_scales(tiny):
    runs = [rlrobot.train("CartStop-v0", agent, steps=60, set=tiny) for agent in ("dqn", "td3")]
    groups = [RunGroup(label, [make_entry(run)]) for label, run in zip("ab", runs, strict=True)]
    red, green = state_maps.plot_state_maps(groups, STYLES)
    (_, dqn_value), (td3_action, td3_value) = (
        [axes.images[0] for axes in plot.figure.axes if axes.images] for plot in red
    )

    def read_pixel(image, position_m, speed_m_s):
        x, y = image.axes.transData.transform((position_m, speed_m_s))
        return image.get_cursor_data(SimpleNamespace(x=x, y=y))

    observation = np.float32([-10, 4, 0])
    assert read_pixel(td3_action, -10, 4) == pytest.approx(runs[1].policy()(observation)[0], 1e-3)
    expected = runs[0].policy().get_q_values(observation).max()
    assert read_pixel(dqn_value, -10, 4) == pytest.approx(expected, 1e-3)
    assert td3_action.get_clim() == (-1, 1) and dqn_value.get_clim() == td3_value.get_clim()
    assert (red[0].title, green[0].title) == ("At red light", "At green light")

    entry = groups[1].entries[0]
    entry.source.run.record["steps"] -= 4
    assert "policy is from step 56" in state_maps.compute_state_maps(entry)[0].value_note
    (runs[1].path / "checkpoint.safetensors").unlink()
    ((plot,), _) = state_maps.plot_state_maps(groups[1:], STYLES)
    assert "has no checkpoint" in plot.note
    assert sum(len(axes.images) for axes in plot.figure.axes) == 1


def test_tracked_velocities_equal_the_simulation(monkeypatch):
    monkeypatch.setattr(command_tracking, "COMMAND_DURATION_S", 0.4)
    run = rlrobot.Run("pretrained:quadruped-flat")
    tracking = command_tracking.record_command_tracking(make_entry(run))
    commands = np.array([episode.command for episode in tracking.episodes])
    assert commands.max(axis=0).tolist() == [1, 0.4, 0.8] and (commands.min(axis=0) < 0).all()
    assert not any(episode.has_terminated for episode in tracking.episodes)
    assert np.isinf(tracking.speed_limit_rad_s).all()

    (panel,) = list_video_panels(rlrobot.open_policy(run), "flat", commands[-1])
    envs = gym.make_vec(panel.env, EPISODE_BATCH_SIZE, **panel.get_env_kwargs(0))
    observation, _ = envs.reset(seed=get_reset_seed(0, evaluation=True))
    for _ in range(20):
        observation, *_ = envs.step(panel.policy(observation))
    episode, body = tracking.episodes[-1], envs.task.body
    np.testing.assert_allclose(episode.velocity[-1, 2], body.spin_rad_s[0, 2], atol=1e-3)
    np.testing.assert_allclose(episode.velocity[-1, :2], body.travel_m_s[0], atol=1e-3)
    np.testing.assert_allclose(episode.torque_nm[-1], body.torque_nm[0], atol=1e-2)


@pytest.mark.parametrize("speed_limit", [np.inf, 9])
def test_motor_plots_show_peak_rms_and_only_known_limits(speed_limit):
    torque_nm, speed_rad_s = np.array([[1.0, 0], [-7, 10]]), np.array([[2.0, 0], [2, -4]])
    episode = CommandEpisode(np.zeros(3), np.arange(2), np.eye(2, 3), torque_nm, speed_rad_s, True)
    limits = np.array([10, 20]), np.full(2, speed_limit)
    tracking = CommandTracking([episode], False, ["hip", "knee"], *limits)
    torque_axes, speed_axes = locomotion_plots.plot_joint_use(tracking, STYLES["a"]).figure.axes
    assert [bar.get_width() for bar in torque_axes.patches] == pytest.approx(
        [0.7, 0.5, 0.5, 0.125**0.5]
    )
    assert [bar.get_width() for bar in speed_axes.patches] == pytest.approx([2, 4, 2, 8**0.5])
    assert len(speed_axes.collections) == np.isfinite(speed_limit)

    _, knee_axes = locomotion_plots.plot_torque_speed(tracking, STYLES["a"]).figure.axes
    samples, *limit_lines = (line.get_xydata().tolist() for line in knee_axes.lines)
    expected = [[[0, -20], [1, -20]], [[0, 20], [1, 20]]]
    expected += [[[-9, 0], [-9, 1]], [[9, 0], [9, 1]]] if speed_limit == 9 else []
    assert samples == [[0, 0], [-4, 10]] and sorted(limit_lines) == sorted(expected)
    (legend,) = locomotion_plots.plot_velocity(tracking, STYLES["a"]).figure.legends
    assert [text.get_text() for text in legend.texts] == ["Commanded", "Actual", "Fell"]


def test_evaluation_curve_is_at_the_evaluated_steps_and_skips_runs_without_it():
    log = {"steps": [10, 20, 30], "eval/steps": [5, np.nan, 25], "eval/return": [1, np.nan, 3]}
    groups = [RunGroup(label, [SimpleNamespace(log=log)]) for label, log in (("a", {}), ("b", log))]
    plot = plot_curves("Return", groups, STYLES, "eval/steps", "eval/return", "Return")
    (line,) = plot.figure.axes[0].lines
    assert line.get_xydata()[[0, -1]].tolist() == [[5, 1], [25, 3]]
    assert plot.legend == [STYLES["b"]]


def test_saved_plots_have_unique_safe_names_and_literal_text():
    label = "_$x^$ <b>&"
    plots = [Plot(title, legend=[*assign_styles([label]).values()]) for title in ("../A", "a")]
    with matplotlib.rc_context({"savefig.facecolor": "black"}):
        for plot in plots:
            with create_axes(plot) as axes:
                axes.set_xlabel("Steps")
        PlotWriter.create("plots", "SVG").write_plots(("../$env", plot) for plot in plots)
    paths = sorted(Path().rglob("*.svg"))
    assert paths == [Path("plots/env_a.svg"), Path("plots/env_a_2.svg")]
    root = ElementTree.parse(paths[0])
    assert {label, "Steps", "../$env", "../A"} <= {item.text for item in root.findall(".//{*}text")}
    assert "#ffffff" in root.find(".//{*}g[@id='patch_1']/{*}path").get("style")


def test_report_saves_each_plot_as_a_pdf_with_truetype_fonts(tiny_for):
    run = rlrobot.train("Door-v0", "sarsa", steps=8, set=tiny_for("sarsa"))
    (run.path / "progress.csv").unlink()
    arguments = {"episodes": 1, "clips": False, "out": "a.html"}
    page = rlrobot.report(run, "mass:2", plots="plots", plot_format="pdf", **arguments)
    (path,) = Path("plots").iterdir()
    assert path.name == "door-v0_at-target-angle-55-deg_sarsa.pdf"
    assert page.read_text().count("<img") == 1
    assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()

    with pytest.raises(rlrobot.UsageError, match="plot format 'jpeg'"):
        rlrobot.report(run, plots="plots", plot_format="jpeg", **arguments)
    with pytest.raises(rlrobot.UsageError, match=r"a\.html is a file"):
        rlrobot.report(run, plots="a.html/plots", **arguments)
