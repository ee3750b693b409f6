"""Keeps a robot's file from changing the world that it is trained and measured in."""

import mujoco
import numpy as np

from rlrobot.terrain.registry import NOMINAL_FRICTION

GRAVITY_M_S2 = 9.81
MIN_CONTACT_DIMENSIONS = 3  # with fewer, a contact has no friction
# MuJoCo's defaults for these options are the course's. The solver's options stay the file's.
WORLD_OPTIONS = "wind", "density", "viscosity", "disableactuator"
REQUIRED_FEATURES = "CONSTRAINT", "CONTACT", "LIMIT", "GRAVITY", "ACTUATION", "SENSOR", "AUTORESET"
FORBIDDEN_FEATURES = "OVERRIDE", "SLEEP"
# Members of a default class that are not attributes of the element.
NON_ATTRIBUTES = {
    "alt",
    "name",
    "classname",
    "compiler",
    "frame",
    "id",
    "parent",
    "plugin",
    "signature",
}


def apply_course_physics(spec: mujoco.MjSpec) -> None:
    """Set the course's gravity, medium and friction, and clear the defaults of new elements.

    Masses, shapes, joints and the softness of contacts stay as the file has them.
    """
    defaults, option = mujoco.MjSpec(), spec.option
    option.gravity = 0, 0, -GRAVITY_M_S2
    for name in WORLD_OPTIONS:
        setattr(option, name, getattr(defaults.option, name))
    for name in REQUIRED_FEATURES:
        option.disableflags &= ~getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}").value
    for name in FORBIDDEN_FEATURES:
        option.enableflags &= ~getattr(mujoco.mjtEnableBit, f"mjENBL_{name}").value

    if spec.compiler.settotalmass > 0:
        _fix_scaled_masses(spec)

    # Servos and terrain would inherit these. The file's own elements have their copies.
    _copy_attributes(defaults.default.actuator, spec.default.actuator)
    _copy_attributes(defaults.default.geom, spec.default.geom)
    spec.default.geom.alt.type = defaults.default.geom.alt.type
    for body in spec.bodies:
        body.gravcomp = 0
    for joint in spec.joints:  # the description's torque_limit_nm is the only limit
        joint.actfrclimited, joint.actfrcrange = mujoco.mjtLimited.mjLIMITED_FALSE, (0, 0)
    for index, geom in enumerate(spec.geoms):
        geom.priority = 1  # so that the robot's friction is the contact's, on any terrain
        geom.friction[0], geom.adhesion, geom.surfacevel = NOMINAL_FRICTION, 0, np.zeros(6)
        geom.condim = max(geom.condim, MIN_CONTACT_DIMENSIONS)
        if geom.contype or geom.conaffinity:
            geom.name = geom.name or f"rlrobot/solid_{index}"  # its contact sensor needs one


def _fix_scaled_masses(spec: mujoco.MjSpec) -> None:
    """Replace `settotalmass` by explicit inertias, or loose blocks would share in that total."""
    model = spec.compile()
    spec.compiler.settotalmass = -1
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    for body in spec.bodies[1:]:
        compiled = model.body(body.id)
        body.explicitinertial, body.mass, body.inertia = True, compiled.mass[0], compiled.inertia
        body.ipos, body.iquat, body.fullinertia[0] = compiled.ipos, compiled.iquat, np.nan
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT


def _copy_attributes(source: object, target: object) -> None:
    for name, member in vars(type(source)).items():
        is_writable = isinstance(member, property) and member.fset is not None
        if is_writable and name not in NON_ATTRIBUTES:
            setattr(target, name, getattr(source, name))
