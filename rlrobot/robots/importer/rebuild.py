"""Rebuilds a robot as minimal MJCF: inertias, hinges, visual geoms and primitive colliders."""

import re

import mujoco
import numpy as np

from rlrobot.robots.importer import meshes
from rlrobot.robots.importer.import_log import ImportLog
from rlrobot.robots.importer.skeleton import TRUNK, GeomType, Skeleton
from rlrobot.robots.importer.stance import Foot
from rlrobot.robots.robot import PLANAR_JOINTS

HIDDEN_GROUP = 3
# The default armature, as a fraction of mass x height squared. Without it, stiff servos chatter.
ARMATURE_FRACTION = 0.008
FOOT_SOLREF = 0.01, 1
MAX_VISUAL_FACES = 5_000
MESH_CELL_FRACTION = 0.012  # of the standing height
DEFAULT_RGBA = 0.5, 0.5, 0.5, 1  # MuJoCo's default, with which the material's color applies


class RebuiltModel:
    """The `spec` of a robot that stands in `pose_rad`, of shape (joints,).

    In the zero pose, every body frame is aligned with the world. The trunk's origin is between the
    hips.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        feet: list[Foot],
        pose_rad: np.ndarray,
        planar: bool,
        import_log: ImportLog,
    ) -> None:
        self._skeleton, self._import_log, self._model = skeleton, import_log, skeleton.model
        self.spec = spec = mujoco.MjSpec()
        spec.compiler.degree = False
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        self._names: set[str] = set()
        data = skeleton.set_pose(pose_rad)
        sole_height_m = min(foot.get_position_m(skeleton)[2] - foot.depth_m for foot in feet)
        self._origins_m = skeleton.set_pose(skeleton.zero_rad).xpos.copy()
        self._origins_m[TRUNK] = np.mean(
            [data.xanchor[1 + foot.leg.joints[0]] for foot in feet], axis=0
        )
        if len(feet) > 2:
            self._origins_m[TRUNK, :2] = data.xipos[TRUNK, :2]
        self._origins_m[0] = np.append(self._origins_m[TRUNK, :2], sole_height_m)
        self.height_m = float(self._origins_m[TRUNK, 2] - sole_height_m)

        self._bodies = [spec.worldbody]
        for body in range(TRUNK, self._model.nbody):
            self._add_body(body, planar)
        for joint in range(len(skeleton.joint_names)):
            self._add_hinge(joint, pose_rad[joint])
        for geom in np.flatnonzero(self._model.geom_bodyid > 0).tolist():
            self._add_visual_geom(geom)
        self.trunk = self._bodies[TRUNK].name
        self.feet = [self._add_foot(foot) for foot in feet]
        feet_by_body = {foot.leg.body: foot for foot in feet}
        for body in range(TRUNK, self._model.nbody):
            self._add_collision_geoms(body, feet_by_body.get(body))

    def _reserve_name(self, requested_name: str) -> str:
        name = re.sub(r"[^\w.-]", "_", requested_name)
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _add_body(self, index: int, planar: bool) -> None:
        model, data = self._model, self._skeleton.data
        parent, origin_m = model.body_parentid[index], self._origins_m[index]
        body = self._bodies[parent].add_body(
            name=self._reserve_name(
                model.body(index).name or ("trunk" if index == TRUNK else f"link_{index}")
            ),
            pos=(origin_m - self._origins_m[parent]) * (not (planar and index == TRUNK)),
            explicitinertial=True,
            mass=model.body_mass[index],
            inertia=model.body_inertia[index],
            ipos=data.xipos[index] - origin_m,
            iquat=_to_quaternion(data.ximat[index]),
        )
        self._bodies.append(body)
        if index == TRUNK and planar:
            for name, (joint_type, axis) in PLANAR_JOINTS.items():
                body.add_joint(name=f"root/{name}", type=joint_type, axis=axis)
        elif index == TRUNK:
            body.add_freejoint()

    def _add_hinge(self, index: int, pose_rad: float) -> None:
        skeleton, model, data = self._skeleton, self._model, self._skeleton.data
        name, body, dof = skeleton.joint_names[index], model.jnt_bodyid[1 + index], 6 + index
        span_rad = skeleton.low_rad[index], skeleton.high_rad[index]
        if not skeleton.is_limited[index]:
            self._import_log.add(
                "Replaced missing or placeholder joint limits with 90 degrees each way", name
            )
            span_rad = pose_rad - np.pi / 2, pose_rad + np.pi / 2
        armature, damping = model.dof_armature[dof], model.dof_damping[dof]
        robot_inertia_kg_m2 = model.body_mass.sum() * self.height_m**2
        if not armature:
            self._import_log.add("Added a rotor inertia (armature)", name)
            armature = ARMATURE_FRACTION * robot_inertia_kg_m2
        elif armature > robot_inertia_kg_m2:
            self._import_log.add("Reduced rotor inertias that exceeded the whole robot's", name)
            armature, damping = (
                np.array([1, damping / armature]) * ARMATURE_FRACTION * robot_inertia_kg_m2
            )
        self._bodies[body].add_joint(
            name=name,
            pos=data.xanchor[1 + index] - self._origins_m[body],
            axis=data.xaxis[1 + index],
            range=span_rad,
            ref=skeleton.zero_rad[index],
            armature=armature,
            damping=damping,
            frictionloss=model.dof_frictionloss[dof],
            stiffness=model.jnt_stiffness[1 + index],
            springref=model.qpos_spring[7 + index],
        )

    def _get_local_pose(self, geom: int) -> dict[str, np.ndarray]:
        data, body = self._skeleton.data, self._model.geom_bodyid[geom]
        return {
            "pos": data.geom_xpos[geom] - self._origins_m[body],
            "quat": _to_quaternion(data.geom_xmat[geom]),
        }

    def _add_visual_geom(self, index: int) -> None:
        """Copy geom `index` for rendering, unless it is a collider of a body with visual geoms."""
        model = self._model
        geom, body = model.geom(index), model.geom_bodyid[index]
        is_visual = (model.geom_contype | model.geom_conaffinity) == 0
        has_visual_geoms = is_visual[model.geom_bodyid == body].any()
        rgba = geom.rgba
        if geom.matid[0] >= 0 and np.allclose(rgba, DEFAULT_RGBA):
            rgba = model.mat_rgba[geom.matid[0]]
        if (has_visual_geoms and not is_visual[index]) or (has_visual_geoms and rgba[3] == 0):
            return
        visual_geom = self._bodies[body].add_geom(
            type=geom.type[0],
            size=geom.size,
            rgba=[*rgba[:3], 1],
            contype=0,
            conaffinity=0,
            **self._get_local_pose(index),
        )
        if geom.type[0] == GeomType.mjGEOM_MESH:
            mesh = model.mesh(geom.dataid[0])
            visual_geom.meshname = f"mesh_{mesh.id}"
            if self.spec.mesh(visual_geom.meshname) is None:
                vertices = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
                faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
                if len(faces) > MAX_VISUAL_FACES:
                    self._import_log.add("Simplified detailed visual meshes, for faster rendering")
                    vertices, faces = meshes.simplify_mesh(
                        vertices, faces, MESH_CELL_FRACTION * self.height_m
                    )
                self.spec.add_mesh(
                    name=visual_geom.meshname,
                    uservert=vertices.ravel(),
                    userface=faces.ravel(),
                    inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
                )

    def _add_collision_geom(self, body: int, suffix: str, **shape: object) -> mujoco.MjsGeom:
        """Add a geom that collides with the terrain, but not with the robot."""
        name = self._reserve_name(f"{self._bodies[body].name}_{suffix}")
        return self._bodies[body].add_geom(
            name=name, contype=1, conaffinity=0, group=HIDDEN_GROUP, **shape
        )

    def _add_foot(self, foot: Foot) -> str:
        body = foot.leg.body
        geom_type = GeomType.mjGEOM_BOX if len(foot.size_m) == 3 else GeomType.mjGEOM_SPHERE
        center_m = foot.get_position_m(self._skeleton) - self._origins_m[body]
        size_m = np.resize(foot.size_m, 3)
        geom = self._add_collision_geom(
            body, "foot", type=geom_type, size=size_m, pos=center_m, solref=FOOT_SOLREF
        )
        if [self._model.geom_type[geom_id] for geom_id in foot.replaced_geom_ids] != [geom_type]:
            shape = "box" if geom_type == GeomType.mjGEOM_BOX else "sphere"
            self._import_log.add(f"Fitted a {shape} as the foot", self._bodies[body].name)
        return geom.name

    def _add_collision_geoms(self, body: int, foot: Foot | None) -> None:
        skeleton, model, name = self._skeleton, self._model, self._bodies[body].name
        geom_ids = [
            geom
            for geom in skeleton.get_collision_geoms(body)
            if not foot or geom not in foot.replaced_geom_ids
        ]
        if body != TRUNK and not foot:  # a link without collisions in the source keeps none
            geom_ids = [
                geom
                for geom in geom_ids
                if model.geom_contype[geom] or model.geom_conaffinity[geom]
            ]
        if body == TRUNK and not geom_ids:
            self._import_log.add("Added a collision sphere to the trunk")
            self._add_collision_geom(body, "solid", size=[self.height_m / 6, 0, 0])
        for geom in geom_ids:
            geom_type = model.geom_type[geom]
            center_m, half_size_m = np.split(model.geom_aabb[geom], 2)
            local_pose = self._get_local_pose(geom)
            axes = skeleton.data.geom_xmat[geom].reshape(3, 3)
            local_pose["pos"] += axes @ center_m
            ends_m = local_pose["pos"] + np.outer(
                [-1, 1], axes[:, half_size_m.argmax()] * half_size_m.max()
            )
            if (
                foot
                and (capsule := self._shorten_shank(foot, ends_m, float(np.median(half_size_m))))
                is not None
            ):
                self._import_log.add(
                    "Shortened shanks, so that only the feet touch level ground", name
                )
                if capsule:
                    self._add_collision_geom(body, "shank", type=GeomType.mjGEOM_CAPSULE, **capsule)
            elif geom_type == GeomType.mjGEOM_MESH:
                self._import_log.add(
                    "Replaced collision meshes with boxes, which are much faster", name
                )
                self._add_collision_geom(
                    body, "solid", type=GeomType.mjGEOM_BOX, size=half_size_m, **local_pose
                )
            else:
                self._add_collision_geom(
                    body, "solid", type=geom_type, size=model.geom_size[geom], **local_pose
                )

    def _shorten_shank(
        self, foot: Foot, ends_m: np.ndarray, radius_m: float
    ) -> dict[str, object] | None:
        """Return the attributes of a capsule that replaces a geom near `foot` and ends short of it.

        `ends_m`, of shape (2, 3), are the geom's ends. The result is None if the geom is already
        clear of the foot, and empty if it is too short to keep.
        """
        center_m = foot.get_position_m(self._skeleton) - self._origins_m[foot.leg.body]
        far_m, near_m = ends_m[np.argsort(-np.linalg.norm(ends_m - center_m, axis=1))]
        gap_m = 2 * foot.depth_m
        if np.linalg.norm(near_m - center_m) > gap_m + radius_m:
            return None
        length_m = np.linalg.norm(far_m - center_m)
        if length_m < 1.5 * gap_m:
            return {}
        end_m = center_m + (far_m - center_m) * gap_m / length_m
        return {"fromto": [*far_m, *end_m], "size": [min(radius_m, 0.7 * foot.depth_m), 0, 0]}


def _to_quaternion(rotation: np.ndarray) -> np.ndarray:
    mujoco.mju_mat2Quat(quaternion := np.zeros(4), rotation.ravel())
    return quaternion
