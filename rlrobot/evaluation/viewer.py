"""Runs a policy in a window, in real time."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from queue import SimpleQueue

import gymnasium as gym
from threadpoolctl import threadpool_limits

from rlrobot.core.errors import UsageError
from rlrobot.core.llvm import load_triton
from rlrobot.core.logging import logger
from rlrobot.evaluation.episode_runner import DEFAULT_STEPS_PER_S, require_matching_spaces
from rlrobot.evaluation.recording import VideoPanel
from rlrobot.mdp.factory import get_reset_seed
from rlrobot.mdp.registry import get_task_class
from rlrobot.mdp.third_party import make_env
from rlrobot.mdp.vector_env import TaskVectorEnv
from rlrobot.rendering.camera import set_visual_scale

# By GLFW key code. MuJoCo's viewer reserves the letter keys.
KEY_NAMES = {257: "enter", 262: "right", 263: "left", 264: "down", 265: "up"}
KEY_NAMES |= {266: "page_up", 267: "page_down"}
MAX_DURATION_S = 1e7
MAX_LAG_S = 0.25


def run_viewer(panel: VideoPanel, seed: int, seconds: float | None) -> None:
    """Show the policy of `panel` until the window is closed or `seconds` have elapsed."""
    load_triton()
    _require_window()
    reset_seed = get_reset_seed(seed, evaluation=True)
    with threadpool_limits(1, "blas"):
        (_view_task if get_task_class(panel.env) else _view_third_party_env)(
            panel, reset_seed, seconds
        )


def _require_window() -> None:
    import glfw

    if sys.platform == "darwin":
        return  # macOS allows windows only on mjpython's UI thread
    with warnings.catch_warnings(action="ignore"):
        if not glfw.init():
            raise UsageError(
                "The viewer needs a display, and none could be opened. "
                "Without one, record a video with rlrobot render."
            )
        # MuJoCo's viewer hangs if its window cannot be created, so test that first.
        glfw.window_hint(glfw.VISIBLE, False)
        if not (test_window := glfw.create_window(1, 1, "", None, None)):
            raise UsageError("The display has no OpenGL. Record a video with rlrobot render.")
        glfw.destroy_window(test_window)
        glfw.default_window_hints()


def _pace_steps(period_s: float, seconds: float | None) -> Iterator[None]:
    """Yield every `period_s` of wall time. After a stall, catch up by at most `MAX_LAG_S`."""
    deadline = time.perf_counter()
    for _ in range(round((seconds or MAX_DURATION_S) / period_s)):
        yield
        now = time.perf_counter()
        deadline = max(deadline + period_s, now - MAX_LAG_S)
        time.sleep(max(deadline - now, 0))


def _view_task(panel: VideoPanel, reset_seed: int, seconds: float | None) -> None:
    import mujoco.viewer

    envs = gym.make_vec(str(panel.env), 1, **panel.get_env_kwargs(reset_seed))
    assert isinstance(envs, TaskVectorEnv)
    require_matching_spaces(panel.policy, envs.single_observation_space, envs.single_action_space)
    task, key_queue = envs.task, SimpleQueue[int]()
    observation, _ = envs.reset(seed=reset_seed)
    model = task.build().compile()
    data = mujoco.MjData(model)
    set_visual_scale(model, task.view.distance_m)
    envs.copy_state_to(model, data, 0)
    try:
        viewer = mujoco.viewer.launch_passive(
            model, data, key_callback=key_queue.put, show_left_ui=False, show_right_ui=False
        )
    except RuntimeError as error:
        if "mjpython" not in str(error):
            raise
        raise UsageError("On macOS the viewer needs: mjpython -m rlrobot view RUN") from None

    if task.keys:
        logger.info(f"Keys. {task.keys}")
    with closing(envs), viewer:
        camera, view = viewer.cam, task.view
        camera.lookat, camera.distance = view.center_m, view.distance_m
        camera.azimuth, camera.elevation = view.azimuth_deg, view.elevation_deg
        if view.follow:
            camera.type = mujoco.mjtCamera.mjCAMERA_TRACKING
            camera.trackbodyid = model.body(view.follow).id
        for _ in _pace_steps(task.control_period_s, seconds):
            if not viewer.is_running():
                break
            while not key_queue.empty():
                if key := KEY_NAMES.get(key_queue.get()):
                    task.handle_key(key)
            observation, *_ = envs.step(panel.policy(observation))
            with viewer.lock():
                envs.copy_state_to(model, data, 0)
                mujoco.mj_forward(model, data)
            corner = mujoco.mjtGridPos.mjGRID_BOTTOMLEFT
            viewer.set_texts((None, corner, f"{panel.label}   {task.caption(0)}", None))
            viewer.sync()
    _wait_until_closed(viewer)


def _wait_until_closed(viewer: object) -> None:
    """Wait for the viewer's thread to release its window, which must precede Python's exit."""
    while getattr(viewer, "m", None) is not None:
        time.sleep(0.01)


def _view_third_party_env(panel: VideoPanel, reset_seed: int, seconds: float | None) -> None:
    """Run the policy in the environment's own window."""
    render_kwargs = {"render_mode": "human"} if isinstance(panel.env, str) else {}
    with make_env(panel.env, {**panel.get_env_kwargs(reset_seed), **render_kwargs}) as env:
        if env.render_mode != "human":
            raise UsageError('The viewer requires an environment with render_mode="human".')
        require_matching_spaces(panel.policy, env.observation_space, env.action_space)
        try:
            observation, _ = env.reset(seed=reset_seed)
            for _ in _pace_steps(
                1 / (env.metadata.get("render_fps") or DEFAULT_STEPS_PER_S), seconds
            ):
                observation, _, terminated, truncated, _ = env.step(panel.policy(observation))
                if terminated or truncated:
                    observation, _ = env.reset()
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"Cannot render this environment: {error}") from error
