"""`rlrobot.import_robot`: converts a model, tests that it stands, and writes the output files."""

import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from rlrobot.core.errors import UsageError
from rlrobot.core.logging import logger
from rlrobot.core.storage import atomic_write, copy_file, write_text
from rlrobot.core.temporary import create_temp_directory
from rlrobot.rendering.gl import NoOpenGLError
from rlrobot.robots import ROBOT_ENV_ID
from rlrobot.robots.importer import description, stance
from rlrobot.robots.importer.import_log import ImportLog
from rlrobot.robots.importer.rebuild import RebuiltModel
from rlrobot.robots.importer.skeleton import Skeleton
from rlrobot.robots.importer.source import SourceModel
from rlrobot.robots.importer.tuning import ControlConfig, derive_control_config
from rlrobot.terrain.registry import RobotSize

STAND_TEST_S = 2.0
MIN_HEIGHT_FRACTION = 0.75  # of the nominal standing height, at the end of the test
# If the robot does not stand, its servo stiffness is scaled by each of these in turn.
STIFFNESS_FACTORS = 1, 1.5, 2.25, 3.5
IMAGE_SIZE = 960, 720


def import_robot(file: str | Path, out: str | Path, *, force: bool = False) -> Path:
    """Convert an MJCF or URDF robot to a description that `train` accepts.

    A repaired model (.model.mjz) and an image (.stand.png) are written next to the description.

    Args:
        file: The robot's MJCF or URDF file. It is not modified.
        out: The .toml file to write.
        force: Whether to overwrite existing output files.

    Returns:
        The path of the description.
    """
    file, out = Path(file).expanduser(), Path(out).expanduser()
    if out.suffix.lower() != ".toml":
        raise UsageError(f"The description's file name must end in .toml, not {out.name!r}.")
    model_path, image_path = out.with_suffix(".model.mjz"), out.with_suffix(".stand.png")
    for path in (out, model_path, image_path):
        if path.exists() and not force:
            raise UsageError(f"{path} exists. Choose another --out, or replace it with --force.")

    import_log = ImportLog()
    with warnings.catch_warnings(action="ignore"):  # MuJoCo warns about parts that are dropped
        rebuilt, control_config, size = _convert_model(file, import_log)
    with create_temp_directory() as temp_directory:
        temp_path = Path(temp_directory, out.name)
        temp_model_path = Path(temp_directory, model_path.name)
        rebuilt.spec.encode(str(temp_model_path))

        def format_description(control_config: ControlConfig) -> str:
            return description.format_description(
                file.name, model_path.name, rebuilt.trunk, rebuilt.feet, control_config, import_log
            )

        for factor in (*STIFFNESS_FACTORS, None):
            scaled_config = _scale_stiffness(control_config, factor or 1)
            write_text(temp_path, format_description(scaled_config))
            if factor is None or _can_stand(temp_path):
                break
        if factor not in (1, None):
            import_log.add(f"Scaled the servo stiffness by {factor}, so that the robot stands")
        copy_file(temp_model_path, model_path)
        write_text(out, format_description(scaled_config))

    for message in import_log:
        logger.info(f"- {message}")
    logger.info(
        f"{file.name}: {size.mass_kg:.2f} kg, {len(control_config.servos)} joints, "
        f"{len(rebuilt.feet)} {'feet' if rebuilt.feet[1:] else 'foot'}, "
        f"hip height {size.height_m:.2f} m, "
        f"evaluation speed {control_config.speeds.course_m_s} m/s."
    )
    logger.info(
        f"It stands for {STAND_TEST_S:g} s."
        if factor
        else f"It does NOT stand for {STAND_TEST_S:g} s with zero actions. If it needs active "
        "balancing, training may still succeed. Otherwise correct "
        f"pose_rad and torque_limit_nm in {out}."
    )
    _save_image(out, image_path, STAND_TEST_S if factor else 0)
    return out


def _convert_model(
    file: Path, import_log: ImportLog
) -> tuple[RebuiltModel, ControlConfig, RobotSize]:
    source = SourceModel(file, import_log)
    skeleton = Skeleton(source.model)
    pose_rad = skeleton.rest_rad
    if source.keyframe_rad:
        pose_rad = np.array([source.keyframe_rad[name] for name in skeleton.joint_names])
    legs = skeleton.find_legs(pose_rad, file)
    feet = [stance.find_foot(skeleton, leg, stance.needs_balancing(legs)) for leg in legs]
    if not source.keyframe_rad:
        import_log.add("Computed a standing pose")
        pose_rad = stance.compute_standing_pose(skeleton, feet)
    rebuilt = RebuiltModel(skeleton, feet, pose_rad, source.planar, import_log)
    import_log.add("Selected the ends of the lowest limbs as feet", *rebuilt.feet)
    model = rebuilt.spec.compile()
    size = RobotSize(rebuilt.height_m, float(model.body_mass.sum()), source.planar)
    control_config = derive_control_config(
        skeleton, feet, pose_rad, model, size, source.torque_limit_nm, import_log
    )
    return rebuilt, control_config, size


def _scale_stiffness(control_config: ControlConfig, factor: float) -> ControlConfig:
    servos = {
        name: servo.model_copy(
            update={
                "stiffness_nm_rad": round(servo.stiffness_nm_rad * factor, 3),
                "damping_nms_rad": round(servo.damping_nms_rad * factor**0.5, 3),
            }
        )
        for name, servo in control_config.servos.items()
    }
    return replace(control_config, servos=servos)


def _simulate_standing(path: Path, seconds: float, **render_kwargs: Any) -> tuple[gym.Env, bool]:
    """Apply zero actions for `seconds`. Return the environment and whether the robot stands."""
    env = gym.make(
        ROBOT_ENV_ID, robot=str(path), randomise=False, start_noise=0, **render_kwargs
    ).unwrapped
    env.reset(seed=0)
    task, zero_action = env.task, np.zeros(env.action_space.shape or ())  # type: ignore[attr-defined]
    has_fallen = any(
        env.step(zero_action)[2] for _ in range(max(round(seconds / task.control_period_s), 1))
    )
    return env, not has_fallen and task.body.height_m[0] > MIN_HEIGHT_FRACTION * task.robot.height_m


def _can_stand(path: Path) -> bool:
    return _simulate_standing(path, STAND_TEST_S)[1]


def _save_image(path: Path, out: Path, seconds: float) -> None:
    width, height = IMAGE_SIZE
    env, _ = _simulate_standing(
        path, seconds, render_mode="rgb_array", width=width, height=height, view="front"
    )
    try:
        with closing(env), atomic_write(out) as temp_path:
            Image.fromarray(np.asarray(env.render())).save(temp_path)
    except NoOpenGLError as error:
        logger.info(f"No image was rendered. {error}")
    else:
        logger.info(f"Saved an image in {out}")
