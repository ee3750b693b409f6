"""Repairs nonphysical masses and inertias."""

import mujoco
import numpy as np

from rlrobot.robots.importer.import_log import ImportLog

# A massless moving link gets this mass, and the inertia of a solid sphere of this radius.
MIN_MASS_KG, SPHERE_RADIUS_M = 1e-4, 0.01
MIN_MOMENT_KG_M2 = 1e-14


def repair_moments(
    moments: np.ndarray, mass_kg: float, link_name: str, import_log: ImportLog
) -> np.ndarray:
    """Return principal `moments` that are positive and satisfy the triangle inequality.

    `moments` has shape (3,), in kg m^2. If it is already valid, the same object is returned.
    """
    is_valid = moments.min() > MIN_MOMENT_KG_M2 and 2 * moments.max() <= moments.sum()
    if is_valid or mass_kg <= 0:
        return moments
    import_log.add("Repaired nonphysical inertias, keeping the mass", link_name)
    repaired = np.maximum(np.abs(moments), _compute_sphere_moment(mass_kg))
    return repaired + max(2 * repaired.max() - repaired.sum(), 0) * 1.001 * (
        repaired < repaired.max()
    )


def repair_inertia(spec: mujoco.MjSpec, import_log: ImportLog) -> None:
    """Repair the inertias in `spec` in place, and give massless moving links a small mass."""
    for body in spec.bodies[1:]:
        if body.explicitinertial and np.isnan(body.fullinertia[0]):
            body.inertia = repair_moments(np.array(body.inertia), body.mass, body.name, import_log)
        is_massless = body.mass <= 0 and (body.explicitinertial or not body.geoms)
        if is_massless and body.joints and all(child.joints for child in body.bodies):
            import_log.add(f"Assigned {MIN_MASS_KG * 1000:g} g to massless links", body.name)
            body.explicitinertial, body.mass, body.ipos = True, MIN_MASS_KG, [0, 0, 0]
            body.fullinertia = [np.nan, 0, 0, 0, 0, 0]
            body.inertia = [_compute_sphere_moment(MIN_MASS_KG)] * 3


def _compute_sphere_moment(mass_kg: float) -> float:
    return 0.4 * mass_kg * SPHERE_RADIUS_M**2
