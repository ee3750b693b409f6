"""Walks the quadruped with an exported policy. It needs only mujoco, numpy and onnxruntime.

rlrobot export pretrained:quadruped-flat --out policy.onnx
python scripts/walk_with_onnx.py policy.onnx assets/quadruped.xml
"""

import json
import sys

import mujoco
import numpy as np
import onnxruntime

COMMAND = 0.8, 0.0, 0.0  # forward and sideways in m/s, and turning in rad/s
SECONDS = 10.0
PHYSICS_STEP_S = 0.005

policy = onnxruntime.InferenceSession(sys.argv[1])
metadata = {
    key: json.loads(text) for key, text in policy.get_modelmeta().custom_metadata_map.items()
}
pose_rad, range_rad = np.array(metadata["pose_rad"]), np.array(metadata["range_rad"])

spec = mujoco.MjSpec.from_file(sys.argv[2])
spec.option.timestep = PHYSICS_STEP_S
spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], conaffinity=1)
for index, joint in enumerate(metadata["joints"]):
    limit_nm = metadata["torque_limit_nm"][index]
    actuator = spec.add_actuator(
        target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=[-limit_nm, limit_nm]
    )
    actuator.set_to_position(
        kp=metadata["stiffness_nm_rad"][index], kv=metadata["damping_nms_rad"][index]
    )
model = spec.compile()
data = mujoco.MjData(model)
data.qpos[7:] = pose_rad

action, history = np.zeros_like(pose_rad), []
while data.time < SECONDS:
    mujoco.mju_quat2Mat(rotation := np.zeros(9), data.qpos[3:7])
    rotation = rotation.reshape(3, 3)
    angle = 2 * np.pi * data.time / metadata["gait_period_s"]
    terms = {
        "command": COMMAND,
        "clock": np.array([np.sin(angle), np.cos(angle)]) * any(COMMAND),
        "velocity_m_s": data.qvel[:3] @ rotation,  # all in the trunk's frame
        "spin_rad_s": data.qvel[3:6],
        "gravity": -rotation[2],
        "joint_speed_rad_s": data.qvel[6:],
        "joint_offset_rad": data.qpos[7:] - pose_rad,
        "action": action,
    }
    history.append(terms)
    parts = []
    for name, _ in metadata["observation_layout"]:  # action[-2] is `action` two steps ago
        name, _, lag = name.rstrip("]").partition("[-")
        parts.append(history[max(len(history) - 1 - int(lag or 0), 0)][name])

    observation = np.concatenate(parts, dtype=np.float32)
    action = policy.run(None, {"observation": observation[None]})[0][0]
    data.ctrl = pose_rad + range_rad * action
    mujoco.mj_step(model, data, nstep=round(metadata["control_period_s"] / PHYSICS_STEP_S))

print(f"Walked {np.hypot(*data.qpos[:2]):.2f} m in {SECONDS:g} s, trunk at {data.qpos[2]:.2f} m")
