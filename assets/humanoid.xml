<!-- A humanoid of 30 kg and 1.3 m, with 14 joints. Its servos are in humanoid.toml. -->
<mujoco model="humanoid">
  <include file="materials.xml"/>

  <asset>
    <mesh name="chest" builtin="supersphere" params="20 0.55 0.5" scale="0.085 0.145 0.14"/>
    <mesh name="pelvis" builtin="supersphere" params="16 0.5 0.6" scale="0.07 0.105 0.055"/>
    <mesh name="head" builtin="supersphere" params="20 0.7 0.7" scale="0.075 0.068 0.08"/>
    <mesh name="visor" builtin="supersphere" params="16 0.6 0.5" scale="0.045 0.06 0.028"/>
    <mesh name="thigh" builtin="supersphere" params="16 0.7 0.6" scale="0.054 0.046 0.15"/>
    <mesh name="calf" builtin="supersphere" params="16 0.7 0.7" scale="0.042 0.038 0.12"/>
    <mesh name="shoe" builtin="supersphere" params="16 0.4 0.6" scale="0.1 0.04 0.02"/>
  </asset>

  <default>
    <joint armature="0.03" damping="0.1" axis="0 1 0"/>
    <geom contype="0" conaffinity="0" mass="0" material="shell"/>
    <default class="motor"><geom type="cylinder" material="metal" zaxis="0 1 0"/></default>
    <default class="solid"><geom contype="1"/></default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.74">
      <freejoint/>
      <inertial pos="0 0 0.2" mass="13.8" diaginertia="0.42 0.36 0.12"/>
      <geom name="trunk" class="solid" type="capsule" size="0.1" fromto="0 0 0.02 0 0 0.48" group="3"/>
      <geom type="mesh" mesh="pelvis" pos="0 0 0.02"/>
      <geom type="cylinder" size="0.06 0.04" pos="0 0 0.1" material="metal"/>
      <geom type="mesh" mesh="chest" pos="0 0 0.26"/>
      <geom type="cylinder" size="0.035 0.004" pos="0.084 0 0.3" zaxis="1 0 0" material="accent"/>
      <geom type="cylinder" size="0.03 0.03" pos="0 0 0.42" material="metal"/>
      <geom type="mesh" mesh="head" pos="0.005 0 0.51"/>
      <geom type="mesh" mesh="visor" pos="0.04 0 0.52" material="rubber"/>
      <geom size="0.009" pos="0.08 0.026 0.522" material="lamp"/>
      <geom size="0.009" pos="0.08 -0.026 0.522" material="lamp"/>

      <body name="left_thigh" pos="0 0.09 -0.04">
        <joint name="left_hip_yaw" axis="0 0 1" range="-0.6 0.6"/>
        <joint name="left_hip_roll" axis="1 0 0" range="-0.5 0.5"/>
        <joint name="left_hip_pitch" range="-1.8 0.8"/>
        <geom class="motor" size="0.058 0.045" mass="1.5"/>
        <geom class="motor" size="0.034 0.049" material="accent"/>
        <geom type="mesh" mesh="thigh" pos="0 0 -0.17" mass="2.3"/>
        <body name="left_shank" pos="0 0 -0.32">
          <joint name="left_knee" range="0.05 2.3"/>
          <geom class="motor" size="0.043 0.042"/>
          <geom type="mesh" mesh="calf" pos="0 0 -0.14"/>
          <geom name="left_shank" class="solid" type="capsule" size="0.026" fromto="0 0 0 0 0 -0.27" mass="1.8" material="metal"/>
          <body name="left_foot" pos="0 0 -0.32">
            <joint name="left_ankle_pitch" range="-1 0.7"/>
            <joint name="left_ankle_roll" axis="1 0 0" range="-0.4 0.4"/>
            <geom size="0.033" material="accent"/>
            <geom type="mesh" mesh="shoe" pos="0.03 0 -0.028"/>
            <geom name="left_foot" class="solid" type="box" size="0.1 0.04 0.01" pos="0.03 0 -0.045" mass="0.6" material="rubber" solref="0.01 1"/>
          </body>
        </body>
      </body>

      <body name="right_thigh" pos="0 -0.09 -0.04">
        <joint name="right_hip_yaw" axis="0 0 1" range="-0.6 0.6"/>
        <joint name="right_hip_roll" axis="1 0 0" range="-0.5 0.5"/>
        <joint name="right_hip_pitch" range="-1.8 0.8"/>
        <geom class="motor" size="0.058 0.045" mass="1.5"/>
        <geom class="motor" size="0.034 0.049" material="accent"/>
        <geom type="mesh" mesh="thigh" pos="0 0 -0.17" mass="2.3"/>
        <body name="right_shank" pos="0 0 -0.32">
          <joint name="right_knee" range="0.05 2.3"/>
          <geom class="motor" size="0.043 0.042"/>
          <geom type="mesh" mesh="calf" pos="0 0 -0.14"/>
          <geom name="right_shank" class="solid" type="capsule" size="0.026" fromto="0 0 0 0 0 -0.27" mass="1.8" material="metal"/>
          <body name="right_foot" pos="0 0 -0.32">
            <joint name="right_ankle_pitch" range="-1 0.7"/>
            <joint name="right_ankle_roll" axis="1 0 0" range="-0.4 0.4"/>
            <geom size="0.033" material="accent"/>
            <geom type="mesh" mesh="shoe" pos="0.03 0 -0.028"/>
            <geom name="right_foot" class="solid" type="box" size="0.1 0.04 0.01" pos="0.03 0 -0.045" mass="0.6" material="rubber" solref="0.01 1"/>
          </body>
        </body>
      </body>

      <body name="left_arm" pos="0 0.185 0.34">
        <joint name="left_shoulder" range="-1.5 1.5"/>
        <geom class="motor" size="0.046 0.036"/>
        <geom class="motor" size="0.027 0.04" material="accent"/>
        <geom type="capsule" size="0.032" fromto="0 0 -0.05 0 0 -0.19" mass="1.1"/>
        <geom size="0.034" pos="0 0 -0.22" material="metal"/>
        <geom type="capsule" size="0.027" fromto="0.02 0 -0.245 0.11 0 -0.34" mass="0.8"/>
        <geom size="0.033" pos="0.14 0 -0.372" material="rubber"/>
      </body>

      <body name="right_arm" pos="0 -0.185 0.34">
        <joint name="right_shoulder" range="-1.5 1.5"/>
        <geom class="motor" size="0.046 0.036"/>
        <geom class="motor" size="0.027 0.04" material="accent"/>
        <geom type="capsule" size="0.032" fromto="0 0 -0.05 0 0 -0.19" mass="1.1"/>
        <geom size="0.034" pos="0 0 -0.22" material="metal"/>
        <geom type="capsule" size="0.027" fromto="0.02 0 -0.245 0.11 0 -0.34" mass="0.8"/>
        <geom size="0.033" pos="0.14 0 -0.372" material="rubber"/>
      </body>
    </body>
  </worldbody>
</mujoco>
