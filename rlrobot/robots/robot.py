"""A legged robot: an MJCF file, and a TOML description of its servos, feet and speeds."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import mujoco
import numpy as np
import tomli_w
from pydantic import Field

from rlrobot.core.errors import UsageError, make_unknown_name_error
from rlrobot.core.settings import Range, Settings, make_range_validator
from rlrobot.core.storage import atomic_write, copy_file, write_text
from rlrobot.robots.course_physics import apply_course_physics
from rlrobot.robots.floating_base import FreeRoot, PlanarRoot, Root
from rlrobot.terrain.registry import RobotSize

MAX_FOOT_DISTANCE_M = 100.0
MAX_BALANCING_FOOT_COUNT = 2
PLANAR_JOINTS = {
    "forward": (mujoco.mjtJoint.mjJNT_SLIDE, (1, 0, 0)),
    "up": (mujoco.mjtJoint.mjJNT_SLIDE, (0, 0, 1)),
    "pitch": (mujoco.mjtJoint.mjJNT_HINGE, (0, 1, 0)),
}


class Servo(Settings):
    """The PD controller of one joint."""

    pose_rad: float
    """The joint's angle when the robot stands, and its target under a zero action."""
    range_rad: float = Field(gt=0)
    """How far an action of 1 moves the target."""
    stiffness_nm_rad: float = Field(gt=0)
    damping_nms_rad: float = Field(ge=0)
    torque_limit_nm: float = Field(gt=0)
    posture_weight: float = Field(0.0, ge=0)
    """How much it matters that the joint stays near its standing angle while walking."""


class Gait(Settings):
    """The reference foot trajectory."""

    period_s: float = Field(gt=0)
    swing_fraction: float = Field(gt=0, lt=1)
    lift_m: float = Field(gt=0)


class Speeds(Settings):
    """The default command ranges, and the commanded speed on the course."""

    forward_m_s: Annotated[Range, make_range_validator(-10, 10)]
    sideways_m_s: float = Field(ge=0)
    turn_rad_s: float = Field(ge=0)
    course_m_s: float = Field(gt=0)


class Description(Settings):
    """The contents of a robot's TOML file."""

    model: str
    """The MJCF file, relative to the description."""
    trunk: str
    feet: dict[str, float] = Field(min_length=1)
    """Each foot's geom, with the point of the gait cycle, from 0 to 1, at which it lifts."""
    gait: Gait
    speeds: Speeds
    joints: dict[str, Servo]
    """The servo of each hinge, by the first wildcard pattern that matches its name."""


class Robot:
    """A description joined to its model. Arrays over joints follow the model's order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = description = Description.read(path)
        self._model_path = path.parent / description.model
        self._model = model = self._compile()
        self._data = mujoco.MjData(model)
        self._require_names("trunk", [description.trunk], map(model.body, range(1, model.nbody)))
        self._require_names("[feet]", description.feet, map(model.geom, range(model.ngeom)))
        self._floor = model.geom("floor").id
        self._feet = [model.geom(name).id for name in description.feet]

        self.mass_kg = float(model.body_mass.sum())
        is_free = model.njnt and model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE
        self.root: Root = FreeRoot() if is_free else PlanarRoot()
        self.joint_names = [model.joint(i).name for i in range(self.root.joint_count, model.njnt)]
        self._require_walker()
        self.servos = [self._find_servo(name) for name in self.joint_names]
        self.pose_rad = np.array([servo.pose_rad for servo in self.servos])
        self.range_rad = np.array([servo.range_rad for servo in self.servos])
        self.torque_limit_nm = np.array([servo.torque_limit_nm for servo in self.servos])
        self.posture_weight = np.array([servo.posture_weight for servo in self.servos])
        self.lift_phase = np.array(list(description.feet.values()))
        # The heights of the trunk and of the feet's centers when the robot stands.
        self.height_m = self.compute_trunk_height(self.pose_rad)
        if self.height_m <= 0:
            raise UsageError(f"{path}: with these pose_rad, the feet are not below the trunk.")
        self.foot_rest_m = self._data.geom_xpos[self._feet, 2] + self.height_m
        self.leg_roots = self._find_leg_roots()
        self.trunk_length_m, self.trunk_top_m = self._measure_trunk()
        self.span_m = float(np.ptp(self._data.geom_xpos[self._feet, :2], axis=0).max())
        self.size = RobotSize(
            self.height_m, self.mass_kg, self.root.planar, self.description.speeds.course_m_s
        )

    @property
    def needs_balance(self) -> bool:
        """Whether the robot has too few feet to be statically stable."""
        return len(self.description.feet) <= MAX_BALANCING_FOOT_COUNT

    def compute_trunk_height(self, joint_rad: np.ndarray) -> float:
        """Return the trunk's height in m above the lowest sole, at `joint_rad`, (joints,)."""
        self._data.qpos[:] = np.concatenate([self.root.make_qpos(np.zeros(3), 0), joint_rad])
        mujoco.mj_kinematics(self._model, self._data)
        return -min(
            mujoco.mj_geomDistance(
                self._model, self._data, self._floor, foot, MAX_FOOT_DISTANCE_M, None
            )
            for foot in self._feet
        )

    def build(self) -> mujoco.MjSpec:
        """Return the model under the course's physics, with a position servo on each joint."""
        spec = self._load_spec()
        apply_course_physics(spec)
        for name, servo in zip(self.joint_names, self.servos, strict=True):
            limit = servo.torque_limit_nm
            actuator = spec.add_actuator(
                name=name,
                target=name,
                trntype=mujoco.mjtTrn.mjTRN_JOINT,
                forcerange=[-limit, limit],
            )
            actuator.set_to_position(kp=servo.stiffness_nm_rad, kv=servo.damping_nms_rad)
        return spec

    def save(self, path: Path) -> None:
        """Write the description to `path`, and beside it the model and its meshes in one file."""
        model_path = path.with_suffix(".model.mjz")
        if self._model_path.suffix == model_path.suffix:
            copy_file(self._model_path, model_path)
        else:
            with atomic_write(model_path) as temp_path:
                (spec := self._load_spec()).encode(str(temp_path), spec.compile())
        copy = self.description.model_copy(update={"model": model_path.name})
        write_text(path, tomli_w.dumps(copy.model_dump()))

    def _load_spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_file(str(self._model_path.absolute()))

    def _compile(self) -> mujoco.MjModel:
        """Return the model of the robot above a floor."""
        if not self._model_path.is_file():
            raise UsageError(f"{self.path}: its model, {self._model_path}, is missing.")
        try:
            spec = self._load_spec()
            apply_course_physics(spec)
            plane = mujoco.mjtGeom.mjGEOM_PLANE
            spec.worldbody.add_geom(name="floor", type=plane, size=[0, 0, 1], contype=1)
            spec.compiler.discardvisual = True
            return spec.compile()
        except ValueError as error:
            raise self._make_model_error(" ".join(str(error).split())) from None

    def _make_model_error(self, cause: str) -> UsageError:
        return UsageError(
            f"{self.path}: {self._model_path} cannot be used as it is: {cause}. "
            "rlrobot import-robot makes a repaired copy."
        )

    def _require_names(self, section: str, names: Iterable[str], parts: Iterable[Any]) -> None:
        present = [part.name for part in parts if part.name]
        for name in names:
            if name not in present:
                raise UsageError(
                    f"{self.path}, {section}: {make_unknown_name_error('name', name, present)}"
                )

    def _require_walker(self) -> None:
        model, root = self._model, self.root
        joint_types = model.jnt_type.tolist()
        if root.planar and joint_types[:3] != [
            int(joint_type) for joint_type, _ in PLANAR_JOINTS.values()
        ]:
            raise self._make_model_error("its trunk has no free joint")
        if set(joint_types[root.joint_count :]) != {int(mujoco.mjtJoint.mjJNT_HINGE)} or model.nu:
            raise self._make_model_error(
                "it must have hinges below its trunk, and no other joints or actuators"
            )
        if (
            model.body_rootid[model.geom_bodyid] != model.body_rootid[model.jnt_bodyid[0]]
        ).sum() > 1:
            raise self._make_model_error(
                "it has scenery of its own"
            )  # besides the floor that was added
        if model.body(self.description.trunk).id != model.jnt_bodyid[0]:
            raise UsageError(
                f"{self.path}: trunk must be {model.body(model.jnt_bodyid[0]).name!r}."
            )
        for pattern in self.description.joints:
            if not any(name == pattern or fnmatchcase(name, pattern) for name in self.joint_names):
                raise UsageError(
                    f"{self.path}, [joints]: "
                    f"{make_unknown_name_error('joint', pattern, self.joint_names)}"
                )

    def _find_leg_roots(self) -> list[str]:
        """Return, for each foot, the topmost body that carries it and no other."""
        model, chains = self._model, []
        for foot in self._feet:
            chain = [model.geom_bodyid[foot]]
            while model.body_parentid[chain[-1]] > model.jnt_bodyid[0]:
                chain.append(model.body_parentid[chain[-1]])
            chains.append(chain)
        uses = Counter(body for chain in chains for body in chain)
        return [
            model.body(min(chain, key=lambda body: (uses[body], body))).name for chain in chains
        ]

    def _measure_trunk(self) -> tuple[float, float]:
        """Return the length of the trunk's geoms, and their top above its origin, in m."""
        model, data = self._model, self._data
        trunk = model.body(self.description.trunk)
        solids = (model.geom_bodyid == trunk.id) & (
            (model.geom_contype | model.geom_conaffinity) > 0
        )
        if not solids.any():
            raise self._make_model_error("its trunk has nothing to collide with")
        rotation, (center, half) = data.geom_xmat[solids], np.split(model.geom_aabb[solids], 2, 1)
        rotation = rotation.reshape(-1, 3, 3)
        center = data.geom_xpos[solids] + np.einsum("gij,gj->gi", rotation, center)
        half = np.einsum("gij,gj->gi", np.abs(rotation), half)
        low, high = (center - half).min(axis=0), (center + half).max(axis=0)
        return float(high[0] - low[0]), float(high[2])

    def _find_servo(self, joint: str) -> Servo:
        servos = self.description.joints
        for pattern in (joint, *servos):
            if pattern in servos and (pattern == joint or fnmatchcase(joint, pattern)):
                return servos[pattern]
        raise UsageError(f"{self.path}: no entry of [joints] matches the joint {joint!r}. Add one.")
