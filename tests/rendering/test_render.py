import base64
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import mujoco
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rlrobot
from rlrobot.cli import main
from rlrobot.evaluation.episode_runner import VectorEpisodeRunner
from rlrobot.rendering.camera import Camera
from rlrobot.rendering.encoder import write_video
from rlrobot.rendering.grid import PanelGrid, PanelImage
from rlrobot.rendering.ground_scene import GroundScene
from rlrobot.rendering.scenery import add_scenery
from rlrobot.rendering.steps import PIT_RGB
from rlrobot.rendering.video_path import VideoPath
from rlrobot.rendering.views import VIEWS, CameraController, View
from rlrobot.terrain.ground import Ground
from rlrobot.terrain.tiles import Slab, Tile, make_stairs

FLAT_TRAINED = "pretrained:quadruped-flat"


def read_video(path):
    header, *frames = imageio_ffmpeg.read_frames(str(path))
    width, height = header["size"]
    return header, [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in frames]


def run_python(code, **extra_variables):
    removed_names = ("DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    variables = {name: value for name, value in os.environ.items() if name not in removed_names}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=variables | extra_variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("requested_size", "size"), [("1920x1080", (1920, 1080)), ("101X75", (102, 76))]
)
def test_mp4_has_requested_size_and_browser_compatible_format(walker_run, requested_size, size):
    header, frames = read_video(
        rlrobot.render(walker_run, out="a.mp4", seconds=0.2, size=requested_size)
    )
    assert (header["size"], header["codec"], header["pix_fmt"][:7]) == (size, "h264", "yuv420p")
    red, _, blue = frames[0][0, 0].astype(int)
    assert blue > red + 20  # the sky is at the top


def test_clip_duration_equals_simulated_time(walker_run):
    header, frames = read_video(rlrobot.render(walker_run, out="a.mp4", seconds=1.2, size="64x48"))
    assert (len(frames), header["fps"]) == (30, 25)
    with Image.open(rlrobot.render(walker_run, out="a.GIF", seconds=1.2, size="64x48")) as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 1200


def test_each_grid_panel_shows_its_own_terrain(walker_run):
    def render_first_frame(terrain, size):
        return read_video(
            rlrobot.render(walker_run, terrain, out="a.mp4", seconds=0.04, size=size, overlay=False)
        )[1][0]

    terrains = ["flat", "stairs_up:0.2"]
    panels = np.hsplit(render_first_frame(terrains, (320, 120)).astype(int), 2)
    single_frames = [render_first_frame(terrain, (160, 120)) for terrain in terrains]
    differences = np.array(
        [[np.abs(panel - frame)[30:].mean() for frame in single_frames] for panel in panels]
    )
    assert differences.diagonal().max() < 3 < 15 < differences[0, 1]


def test_frame_after_terrain_change_matches_new_renderer():
    def make_env():
        terrain = ["rough:0.2", "stairs_up:0.1"]
        return gym.make("rlrobot/Quadruped-v0", terrain=terrain, render_mode="rgb_array", width=96)

    reused_env = make_env()
    for seed in range(4):
        new_env = make_env()
        for env in (reused_env, new_env):
            env.reset(seed=seed)
        np.testing.assert_array_equal(reused_env.render(), new_env.render())
        new_env.close()
    reused_env.close()


def test_camera_tracks_robot():
    env = gym.make("rlrobot/Quadruped-v0", render_mode="rgb_array", width=160, height=120)
    env.reset(seed=0)
    for _ in range(60):
        env.unwrapped.task.worlds.qpos[0, 0] += 0.02
        env.step(np.zeros(12))
        frame = env.render().astype(int)
    env.close()
    orange_columns = np.nonzero(frame[..., 0] - frame[..., 2] > 100)[1]
    assert 45 < orange_columns.mean() < 115


def test_gymnasium_mujoco_env_is_recorded(tiny):
    run = rlrobot.train("InvertedPendulum-v5", steps=4, set=tiny)
    _, frames = read_video(rlrobot.render(run, out="a.mp4", seconds=0.4, size="96x96"))
    assert len(frames) == 10 and frames[0].std() > 5


@pytest.mark.parametrize("env", ["Ant-v5", "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"])
def test_camera_tracks_gymnasium_robots(env, tiny, monkeypatch):
    run, step = rlrobot.train(env, steps=4, set=tiny), mujoco.mj_step

    def step_with_jump(model, data, nstep):
        data.qpos[0] += 3
        step(model, data, nstep)

    monkeypatch.setattr(mujoco, "mj_step", step_with_jump)
    _, frames = read_video(rlrobot.render(run, out="a.mp4", seconds=0.15, size="160x160"))
    red, green, _ = frames[-1].astype(int).T
    assert np.sum(red > green + 15) > 50  # the robots are brown, and the floor is green and black


def test_frames_are_streamed_to_encoder(tmp_path):
    frames = (np.full((240, 320, 3), brightness % 256, np.uint8) for brightness in range(300))
    tracemalloc.start()
    write_video(tmp_path / "a.gif", frames, (320, 240), 25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 240 * 320 * 3


def test_encoding_failure_preserves_existing_file(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"earlier")
    with pytest.raises(rlrobot.UsageError, match="Encoding failed"):
        write_video(path, [np.zeros((15, 15, 3), np.uint8)] * 999, (15, 15), 25)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"earlier"


def test_headless_rendering_works_after_importing_mujoco(walker_run, tmp_path):
    result = run_python(
        "import mujoco, rlrobot\n"
        f"rlrobot.render({str(walker_run.path)!r}, out='a.mp4', seconds=0.1)"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert read_video(tmp_path / "a.mp4")[1][0].std() > 10


def test_torch_compiler_imports_after_rendering(walker_run):
    result = run_python(
        f"import rlrobot; rlrobot.render({str(walker_run.path)!r}, out='a.mp4', seconds=0.1)\n"
        "import torch._dynamo"
    )
    assert result.returncode == 0


def test_triton_loads_after_external_opengl_context():
    result = run_python(
        "import mujoco; mujoco.GLContext(8, 8).make_current()\n"
        "import rlrobot.core.llvm; rlrobot.core.llvm.load_triton()",
        MUJOCO_GL="egl",
    )
    assert result.returncode == 0


def test_missing_opengl_fails_only_rendering_with_install_command(tiny, tmp_path):
    result = run_python(
        "import sys; sys.modules['OpenGL'] = sys.modules['glfw'] = None\n"
        "import rlrobot, rlrobot.cli\n"
        f"run = rlrobot.train('Quadruped-v0', steps=4, set={tiny}, out='r')\n"
        "rlrobot.evaluate(run, episodes=1)\n"
        "sys.exit(rlrobot.cli.main(['render', 'r', '--out', 'a.mp4']))"
    )
    assert result.returncode == 2 and "apt-get install libegl1" in result.stderr
    assert not (tmp_path / "a.mp4").exists()


def test_rendered_episode_matches_evaluated_episode(monkeypatch):
    (result,) = rlrobot.evaluate(FLAT_TRAINED, "push:3", episodes=8, seed=3)
    episode_index, runners = result.failed_episodes[-1], []
    monkeypatch.setattr(
        VectorEpisodeRunner, "get_caption", lambda runner: runners.append(runner) or ""
    )
    path = rlrobot.render(
        FLAT_TRAINED, "push:3", episode=episode_index, seed=3, size="64x48", out="a.mp4"
    )
    assert runners[0].episode_metrics == {episode_index: result.episode_metrics[episode_index]}
    assert (
        abs(len(read_video(path)[1]) / 25 - result.episode_metrics[episode_index]["steps"] / 50)
        <= 1 / 25 + 1e-9
    )


def test_overlay_can_be_disabled():
    def render_frame(overlay):
        return read_video(rlrobot.render(FLAT_TRAINED, overlay=overlay, seconds=0.04, out="a.mp4"))[
            1
        ][0]

    changed = np.abs(render_frame(True).astype(int) - render_frame(False)).max(axis=2) > 40
    assert changed[:40, :60].any() and changed[-40:, :200].any() and not changed[60:-60].any()


def test_velocity_command_is_tracked_and_captioned(monkeypatch):
    captions, get_caption = [], VectorEpisodeRunner.get_caption
    monkeypatch.setattr(
        VectorEpisodeRunner, "get_caption", lambda runner: captions.append(get_caption(runner))
    )
    options = ["--command", "-0.4,0,0.5", "--seconds", "3", "--size", "64x48", "--out", "a.mp4"]
    assert main(["render", FLAT_TRAINED, *options]) == 0
    numbers = np.array([re.findall(r"-?\d\.\d\d", text) for text in captions[25:]], float)
    np.testing.assert_allclose(numbers.mean(axis=0), [-0.4, -0.4, 0.5, 0.5], atol=0.12)


def test_grid_synchronizes_different_control_rates(tiny):
    cart = rlrobot.train("CartStop-v0", steps=4, set=tiny)  # 10 Hz, against 50 Hz
    header, frames = read_video(
        rlrobot.render([FLAT_TRAINED, cart], seconds=1, size="128x48", out="a.mp4")
    )
    assert (header["fps"], len(frames)) == (25, 25)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize(
    "terrain", ["slope_up:44", "slope_down:44", "stairs_down:0.3", "rough:0.3"]
)
def test_camera_moves_smoothly_and_stays_above_ground(name, terrain):
    task = gym.make("rlrobot/Quadruped-v0", terrain=terrain).unwrapped.task
    model, get_ground_height = task.worlds.model, partial(task.get_ground_height, 0)
    data = mujoco.MjData(model)
    camera = mujoco.MjvCamera()
    controller = CameraController(model, task.view, name, 4 / 3)
    positions = []
    for step in range(170):
        data.time, data.qpos[0] = step / 25, 0.5 + 0.8 * step / 25
        data.qpos[2] = get_ground_height(data.qpos[None, :3])[0] + 0.3
        mujoco.mj_kinematics(model, data)
        controller.update_camera(camera, data, 0, get_ground_height)
        azimuth, elevation = np.radians([camera.azimuth, camera.elevation])
        forward = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(
            elevation
        )
        positions.append(camera.lookat - camera.distance * forward)
    positions = np.array(positions)
    assert (positions[:, 2] - get_ground_height(positions)).min() > 0.15
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).max() < (
        1e-9 if name == "fixed" else 0.3
    )


def test_classic_control_env_reports_missing_pygame(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(rlrobot.UsageError, match="pygame"):
        rlrobot.render(rlrobot.train("Pendulum-v1", steps=4, set=tiny), out="a.gif")


def test_overlay_has_no_missing_glyphs():
    def draw_label(label):
        return PanelGrid(1, (320, 240)).compose_frame(
            [PanelImage(np.zeros((240, 320, 3), np.uint8), label)]
        )

    # A font draws the same box for every character that it lacks.
    labels = ["ö", "ß", "Ж", "Ω", "ő", "犬", "猫", "\U000f0000", "\U000f0001"]
    assert len({draw_label(label).tobytes() for label in labels}) == len(labels)
    np.testing.assert_array_equal(draw_label("o\u0308"), draw_label("ö"))


@pytest.mark.parametrize("missing", ["package", "executable"])
def test_missing_ffmpeg_fails_render_but_not_report(missing, monkeypatch, no_plot_images):
    if missing == "package":
        monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    else:
        monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "/absent/ffmpeg")
    page = rlrobot.report("pretrained:hopper", "flat", episodes=1, out="report.html").read_text()
    assert "Video needs ffmpeg" in page and "<video" not in page
    with pytest.raises(rlrobot.UsageError, match="Video needs ffmpeg"):
        rlrobot.render("pretrained:hopper", out="clip.mp4")


def test_env_module_is_imported_with_headless_backend(monkeypatch, tmp_path):
    """dm_control binds to the backend in MUJOCO_GL when it is imported."""
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "binds_gl.py").write_text("import os; BACKEND = os.environ.get('MUJOCO_GL')")
    rlrobot.render("pretrained:hopper", env="binds_gl:Hopper-v0", seconds=0.1, out="clip.mp4")
    assert sys.modules["binds_gl"].BACKEND in ("egl", "osmesa") and "MUJOCO_GL" not in os.environ


def project_geoms(model, data, camera, fov_deg, aspect_ratio):
    """Return the corners of the robot's visible geoms in image coordinates, from -1 to 1."""
    mujoco.mjv_updateCamera(model, data, camera, scene := mujoco.MjvScene(model, 1))
    eye = mujoco.mjv_averageCamera(*scene.camera)
    is_robot = (model.body_rootid[model.geom_bodyid] == 1) & (model.geom_group < 3)
    signs = np.array(np.meshgrid(*[[-1, 1]] * 3)).reshape(3, 8)
    corners = model.geom_aabb[is_robot, :3, None] + model.geom_aabb[is_robot, 3:, None] * signs
    corners = (
        data.geom_xmat[is_robot].reshape(-1, 3, 3) @ corners + data.geom_xpos[is_robot, :, None]
    )
    axes = np.array([np.cross(eye.forward, eye.up) / aspect_ratio, eye.up, eye.forward])
    points = (corners.swapaxes(1, 2).reshape(-1, 3) - eye.pos) @ axes.T
    return points[:, :2] / points[:, 2:] / np.tan(np.radians(fov_deg) / 2)


@pytest.mark.parametrize(
    ("name", "terrain", "aspect_ratio"),
    [
        ("quadruped-rough", "stairs_up:0.12", 1.4),
        ("quadruped-flat", "stairs_down:0.3", 1.4),
        ("quadruped-flat", "push:3", 0.67),
        ("hopper", "stairs_down:0.2", 1.4),
        ("biped", "stairs_up:0.2", 0.67),
        ("humanoid", "stairs_up:0.2", 1.4),
    ],
)
def test_robot_fills_half_the_image_and_is_never_cropped(name, terrain, aspect_ratio):
    run = rlrobot.Run(f"pretrained:{name}")
    settings = run.settings.task | {"terrain": terrain, "course": True, "threads": 1}
    envs, policy = gym.make_vec(run.settings.env, 1, **settings), run.policy()
    model, camera = envs.task.build().compile(), mujoco.MjvCamera()
    data = mujoco.MjData(model)
    controller = CameraController(model, envs.task.view, "side", aspect_ratio)
    observation, fill_fractions = envs.reset(seed=0)[0], []
    for _ in range(200):
        observation, _, terminated, _, _ = envs.step(policy(observation))
        envs.copy_state_to(model, data, 0)
        mujoco.mj_kinematics(model, data)
        controller.update_camera(camera, data, 0, partial(envs.task.get_ground_height, 0))
        points = project_geoms(model, data, camera, controller.fov_deg, aspect_ratio)
        assert np.abs(points).max() < 1
        fill_fractions.append(np.ptp(points, axis=0).max() / 2)
        if terminated[0]:
            break
    assert 0.4 < np.median(fill_fractions) < 0.7


def build_scene(tile, ball_position):
    add_scenery(spec := mujoco.MjSpec())
    (ground := Ground([[tile]])).add_to(spec)
    body = spec.worldbody.add_body(name="ball", pos=ground.origins[0] + ball_position)
    body.add_geom(size=[0.15, 0, 0], rgba=[1, 0, 0, 1])
    return spec, lambda points: ground.get_heights(np.zeros(1, int), points[None])[0]


TRENCH = Tile((Slab(-1, 7, -1, -1), Slab(-1, 2.5, 0, 0), Slab(2.5, 3, 0, 0), Slab(4, 7, 0, 0)))


@pytest.mark.parametrize(
    ("tile", "expected_risers"),
    [
        (make_stairs(0.12), [(1 + 0.3 * index, 0.12) for index in range(22)]),
        (Tile((Slab(-1, 7, 0, 0), Slab(2, 2.1, 0.3, 0.3))), [(2, 0.3), (2.1, 0.3)]),
        (TRENCH, [(3, 1), (4, 1)]),
    ],
)
def test_each_riser_is_outlined_at_its_height(tile, expected_risers):
    model = build_scene(tile, [0, 0, 1])[0].compile()
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    top, bottom = GroundScene(model, (64, 48)).find_steps(data).edges_m.swapaxes(0, 1)
    is_riser = (top[:, 2] > bottom[:, 2]) & (top[:, 1] < 0)
    is_riser &= (top[:, 0] > top[:, 0].min() + 0.01) & (top[:, 0] < top[:, 0].max() - 0.01)
    risers = sorted(zip(top[is_riser, 0], (top - bottom)[is_riser, 2], strict=True))
    np.testing.assert_allclose(risers, expected_risers, atol=0.002)


def test_side_view_cuts_away_terrain_that_would_hide_a_robot_in_a_trench():
    spec, get_ground_height = build_scene(TRENCH, [3.5, 0, -0.85])
    camera = Camera(spec, View("ball", azimuth_deg=125, fit_robot=True), "side", 96, 96)
    image = camera.render_frame(0, get_ground_height).astype(int)
    camera.close()
    assert np.mean(image[..., 0] > 2 * image[..., 1] + 20) > 0.13  # a disk of 0.44 of the width
    assert np.abs(image[70, 15] - 255 * np.array(PIT_RGB)).max() < 15


def test_fixed_view_does_not_descend_into_a_pit():
    spec, get_ground_height = build_scene(TRENCH, [0.5, 0, 0.3])
    model, camera = spec.compile(), mujoco.MjvCamera()
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    controller = CameraController(model, View("ball", path_m=6), "fixed", 1)
    controller.update_camera(camera, data, 0, get_ground_height)
    np.testing.assert_allclose(camera.lookat, data.body("ball").xpos + np.array([3, 0, 0]))


def test_shadow_is_soft_and_lies_along_the_light():
    def render_image(casts_shadow):
        spec, get_ground_height = build_scene(Tile(), [0, 0, 0.8])
        spec.geoms[-1].castshadow = casts_shadow
        view = View(center_m=(0.36, 0.28, 0), distance_m=2, azimuth_deg=90, elevation_deg=-60)
        camera = Camera(spec, view, "side", 128, 128)
        image = camera.render_frame(0, get_ground_height)
        camera.close()
        return image[..., 2].astype(float)

    unshadowed = render_image(False)
    darkening = (1 - render_image(True) / unshadowed.clip(1)) * (unshadowed > 60)  # not the ball
    in_umbra, in_shadow = darkening > 0.35, darkening > 0.03
    np.testing.assert_allclose(np.argwhere(in_umbra).mean(axis=0), [63.5, 63.5], atol=1.5)
    assert 0.3 < in_umbra.sum() / in_shadow.sum() < 0.8


@pytest.mark.parametrize(("suffix", "media_type"), [(".mp4", "video/mp4"), (".GIF", "image/gif")])
def test_video_path_embeds_small_files_and_links_large_ones(suffix, media_type, monkeypatch):
    path = VideoPath(f'<b> "a"{suffix}')
    assert path._repr_html_() is None
    path.write_bytes(b"frames")
    html = path._repr_html_()
    assert f"data:{media_type};base64,{base64.b64encode(b'frames').decode()}" in html
    monkeypatch.setattr("rlrobot.rendering.video_path.MAX_EMBEDDED_BYTES", 5)
    link = VideoPath(path.absolute())._repr_html_()
    assert f'href="%3Cb%3E%20%22a%22{suffix}"' in link and "<b>" not in html + link


def test_video_path_behaves_as_a_path():
    path, plain = VideoPath("videos/a.mp4"), Path("videos/a.mp4")
    assert path == plain == pickle.loads(pickle.dumps(path)) and hash(path) == hash(plain)
    derived_paths = path.parent, path / "b", path.with_suffix(".gif"), path.resolve()
    assert {type(derived) for derived in derived_paths} == {type(plain)}
