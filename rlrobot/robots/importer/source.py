"""Reads an MJCF or URDF file, repairs what prevents it from compiling, and adds a floating base."""

import re
import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.robots.importer import inertia, meshes, urdf
from rlrobot.robots.importer.import_log import ImportLog

MAX_MODEL_BYTES = 64 * 2**20
MAX_JOINTS = 200
HINGE, SLIDE, FREE = (
    getattr(mujoco.mjtJoint, f"mjJNT_{name}") for name in ("HINGE", "SLIDE", "FREE")
)
DROPPED_ELEMENTS = (
    "sensors",
    "tendons",
    "equalities",
    "pairs",
    "excludes",
    "cameras",
    "lights",
    "sites",
    "tuples",
)


class SourceModel:
    """The robot in the file `path`, compiled as `model`, without scenery.

    The first body is the trunk, on a free joint. All other joints are hinges, and fixed links are
    merged into their parents. `keyframe_rad` and `torque_limit_nm` are keyed by joint name.
    """

    def __init__(self, path: Path, import_log: ImportLog) -> None:
        self.path, self._import_log = path, import_log
        self._text = _read_text(path)
        root = self._parse()
        try:
            is_urdf = root.tag == "robot"
            spec, references = (
                urdf.read_urdf(root, import_log) if is_urdf else (self._read_mjcf(), {})
            )
            self._load_meshes(spec, references)
            inertia.repair_inertia(spec, import_log)
            trunk = self._isolate_robot(spec)
            self._extract_joint_data(spec)
            self._add_floating_base(spec, trunk)
            spec.compiler.fusestatic = True
            self.model = spec.compile()
        except UsageError:
            raise
        except ValueError as error:
            cause = " ".join(str(error).removeprefix("Error: ").split())
            raise UsageError(f"MuJoCo cannot load {path}: {cause}") from None
        if self.model.njnt > MAX_JOINTS:
            raise UsageError(f"{path} has {self.model.njnt} joints. The limit is {MAX_JOINTS}.")

    def _format_location(self, snippet: str) -> str:
        """Return the file's path, with the number of the first line that contains `snippet`."""
        start = self._text.find(snippet)
        return f"{self.path}" + (
            f", line {self._text.count(chr(10), 0, start) + 1}" if start >= 0 else ""
        )

    def _parse(self) -> ET.Element:
        uncommented = re.sub(r"<!--.*?-->", "", self._text, flags=re.DOTALL)
        if macro := re.search(r"<xacro:\w+|\$\{[^}\n]*\}|\$\((find|arg) [^)\n]*\)", uncommented):
            raise UsageError(
                f"{self._format_location(macro[0])}: {macro[0]} is xacro. Expand the file first, "
                f"with: xacro {self.path.name} > robot.urdf"
            )
        try:
            root = ET.fromstring(self._text)
        except ET.ParseError as error:
            raise UsageError(f"{self.path} is not valid XML: {error}.") from None
        if root.tag not in ("robot", "mujoco"):
            raise UsageError(
                f"{self.path} begins with <{root.tag}>. A robot must be URDF, which begins with "
                "<robot>, or MJCF, which begins with <mujoco>."
            )
        return root

    def _read_mjcf(self) -> mujoco.MjSpec:
        """Parse the MJCF from its path if possible, since its includes are relative to that."""
        if self.path.suffix.lower() == ".xml":
            return mujoco.MjSpec.from_file(str(self.path.absolute()))
        return mujoco.MjSpec.from_string(self._text)

    def _load_meshes(self, spec: mujoco.MjSpec, references: dict[str, str]) -> None:
        model_directory = self.path.absolute().parent
        for material in spec.materials:  # only flat colors are kept
            material.textures = [""] * len(material.textures)
        for texture in list(spec.textures):
            spec.delete(texture)
        for mesh in [mesh for mesh in spec.meshes if mesh.file]:
            mesh.name = mesh.name or Path(mesh.file).stem
            reference = references.get(mesh.file, mesh.file)
            mesh_geoms = [geom for geom in spec.geoms if geom.meshname == mesh.name]
            try:
                path = meshes.find_file(reference, model_directory / spec.meshdir)
                path = path or meshes.find_file(reference, model_directory)
                if path is None:
                    raise UsageError("the file was not found")
                color = meshes.load_mesh(mesh, path)
            except UsageError as error:
                if collision_geoms := [
                    geom for geom in mesh_geoms if geom.contype or geom.conaffinity
                ]:
                    raise UsageError(
                        f"{self._format_location(reference)}: {collision_geoms[0].parent.name} "
                        f"collides through the mesh {reference}, but {error}. Supply it or "
                        "correct its path. Packages are searched for in the model's parent "
                        "directories and in ROS_PACKAGE_PATH."
                    ) from None
                self._import_log.add(
                    f"Dropped visual meshes, because {error}", Path(reference).name
                )
                for body in (geom.parent for geom in mesh_geoms):
                    _copy_colliders_as_visuals(body)
                for part in (*mesh_geoms, mesh):
                    spec.delete(part)
                continue
            # With explicit inertias, the mesh need not enclose a volume.
            if all(geom.parent.explicitinertial for geom in mesh_geoms):
                mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            if not mesh.file:
                self._import_log.add("Converted meshes", path.name)
            for geom in mesh_geoms if color is not None else ():
                geom.rgba = color
        spec.meshdir, spec.strippath = "", False

    def _isolate_robot(self, spec: mujoco.MjSpec) -> mujoco.MjsBody:
        """Delete all but the kinematic tree with the most hinges, and return its root body."""

        def count_hinges(body: mujoco.MjsBody) -> int:
            return sum(joint.type == HINGE for joint in body.find_all(mujoco.mjtObj.mjOBJ_JOINT))

        trunk = max(spec.worldbody.bodies, key=count_hinges, default=None)
        if trunk is None or not count_hinges(trunk):
            raise UsageError(f"{self.path} has no legs: it has no hinge joints at all.")
        for key in spec.keys if len(spec.worldbody.bodies) == 1 else ():
            key.ctrl, key.act = [], []
        for part in [
            *spec.worldbody.geoms,
            *(body for body in spec.worldbody.bodies if body is not trunk),
        ]:
            self._import_log.add("Dropped the floor and scenery", part.name or "an unnamed part")
            spec.delete(part)
        return trunk

    def _extract_joint_data(self, spec: mujoco.MjSpec) -> None:
        """Read the keyframe's angles and the torque limits, then delete unsupported elements."""
        for joint_id, joint in enumerate(spec.joints):
            joint.name = joint.name or f"joint_{joint_id}"
        spec.compiler.fusestatic = False
        model = spec.compile()
        self.keyframe_rad: dict[str, float] = {}
        names = [model.key(index).name for index in range(model.nkey)]
        if any(names) or (model.key_qpos != model.qpos0).any():  # else the keys are unset
            key = next(
                (i for i, name in enumerate(names) if re.search("home|stand|init", name, re.I)), 0
            )
            self._import_log.add(
                "Read the standing pose from a keyframe", names[key] or "the first"
            )
            self.keyframe_rad = {
                model.joint(i).name: model.key_qpos[key, model.jnt_qposadr[i]]
                for i in range(model.njnt)
            }
        limits = np.where(
            model.jnt_actfrclimited, np.abs(model.jnt_actfrcrange).max(axis=1), np.inf
        )
        for index in np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT):
            actuator, force = model.actuator(index), np.inf
            if actuator.forcelimited:
                force = np.abs(actuator.forcerange).max()
            elif actuator.ctrllimited and not actuator.biastype:
                force = np.abs(actuator.ctrlrange).max() * abs(actuator.gainprm[0])
            joint = actuator.trnid[0]
            limits[joint] = min(limits[joint], force * abs(actuator.gear[0]))
        self.torque_limit_nm = {model.joint(i).name: float(limits[i]) for i in range(model.njnt)}
        if model.neq or model.ntendon:
            self._import_log.add(
                "Dropped tendons and equality constraints, so each joint is driven alone"
            )
        self._import_log.add(
            "Replaced the file's actuators with a position servo on each hinge"
            if model.nu
            else "Added a position servo to each hinge"
        )
        for element_type in ("keys", "actuators", *DROPPED_ELEMENTS):
            for element in list(getattr(spec, element_type)):
                spec.delete(element)

    def _add_floating_base(self, spec: mujoco.MjSpec, trunk: mujoco.MjsBody) -> None:
        # Massless links without geoms may connect the world to the trunk.
        root_bodies = [trunk]
        while (
            not root_bodies[-1].geoms
            and len(root_bodies[-1].bodies) == 1
            and root_bodies[-1].mass <= inertia.MIN_MASS_KG
        ):
            root_bodies.append(root_bodies[-1].bodies[0])
        root_joints = [joint for body in root_bodies for joint in body.joints]
        joint_types = [joint.type for joint in root_joints]
        self.planar = sorted(map(int, joint_types)) == sorted(map(int, [SLIDE, SLIDE, HINGE]))
        if self.planar:
            self._import_log.add("Kept the robot in the x-z plane, as the file does")
        elif FREE not in joint_types:
            self._import_log.add("Added a floating base", root_bodies[-1].name or "the trunk")
        for joint in root_joints:
            spec.delete(joint)
        for joint in [joint for joint in spec.joints if joint.type != HINGE]:
            self._import_log.add("Locked joints that are not hinges", joint.name)
            spec.delete(joint)
        trunk.add_freejoint()


def _copy_colliders_as_visuals(body: mujoco.MjsBody) -> None:
    """Add a visual copy of each collision geom of `body`, whose visual mesh is missing."""
    for geom in [geom for geom in body.geoms if geom.contype or geom.conaffinity]:
        shape = {key: getattr(geom, key) for key in ("type", "size", "pos", "quat", "meshname")}
        body.add_geom(**shape, fromto=geom.fromto, contype=0, conaffinity=0, mass=0)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_MODEL_BYTES // 2**20} MB.")
        return path.read_text(encoding="utf-8-sig", errors="replace").lstrip()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
