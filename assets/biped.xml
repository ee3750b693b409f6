<!-- A planar, two-legged robot of 15 kg. Its servos are in biped.toml. -->
<mujoco model="biped">
  <include file="materials.xml"/>

  <asset>
    <mesh name="hull" builtin="supersphere" params="20 0.5 0.45" scale="0.1 0.115 0.17"/>
    <mesh name="visor" builtin="supersphere" params="16 0.4 0.4" scale="0.04 0.085 0.03"/>
    <mesh name="thigh" builtin="supersphere" params="16 0.6 0.6" scale="0.045 0.03 0.17"/>
  </asset>

  <default>
    <joint armature="0.03" damping="0.1" axis="0 1 0"/>
    <geom contype="0" conaffinity="0" mass="0" material="shell"/>
    <default class="root"><joint armature="0" damping="0"/></default>
    <default class="motor"><geom type="cylinder" material="metal" zaxis="0 1 0"/></default>
    <default class="solid"><geom contype="1"/></default>
  </default>

  <worldbody>
    <body name="trunk">
      <joint name="forward" class="root" type="slide" axis="1 0 0"/>
      <joint name="up" class="root" type="slide" axis="0 0 1"/>
      <joint name="pitch" class="root"/>
      <geom name="trunk" class="solid" type="capsule" size="0.1" fromto="0 0 0.04 0 0 0.25" mass="9" group="3"/>
      <geom type="mesh" mesh="hull" pos="0 0 0.19"/>
      <geom type="mesh" mesh="visor" pos="0.068 0 0.27" material="rubber"/>
      <geom size="0.012" pos="0.103 0.04 0.27" material="lamp"/>
      <geom size="0.012" pos="0.103 -0.04 0.27" material="lamp"/>
      <geom class="motor" size="0.045 0.12" pos="0 0 0.19" material="accent"/>
      <body name="left_thigh" pos="0 0.075 0">
        <joint name="left_hip" range="-1.8 0.9"/>
        <geom class="motor" size="0.06 0.035"/>
        <geom class="motor" size="0.035 0.039" material="accent"/>
        <geom type="mesh" mesh="thigh" pos="0 0 -0.16" mass="1.8"/>
        <body name="left_shank" pos="0 0 -0.32">
          <joint name="left_knee" range="0.05 2.3"/>
          <geom class="motor" size="0.042 0.032"/>
          <geom name="left_shank" class="solid" type="capsule" size="0.022" fromto="0 0 0 0 0 -0.28" mass="0.9" material="metal"/>
          <body name="left_foot" pos="0 0 -0.32">
            <joint name="left_ankle" range="-1.1 0.8"/>
            <geom class="motor" size="0.03 0.028" material="accent"/>
            <geom name="left_foot" class="solid" type="capsule" size="0.022" fromto="-0.07 0 -0.035 0.12 0 -0.035" mass="0.4" material="rubber" solref="0.01 1"/>
          </body>
        </body>
      </body>
      <body name="right_thigh" pos="0 -0.075 0">
        <joint name="right_hip" range="-1.8 0.9"/>
        <geom class="motor" size="0.06 0.035"/>
        <geom class="motor" size="0.035 0.039" material="accent"/>
        <geom type="mesh" mesh="thigh" pos="0 0 -0.16" mass="1.8"/>
        <body name="right_shank" pos="0 0 -0.32">
          <joint name="right_knee" range="0.05 2.3"/>
          <geom class="motor" size="0.042 0.032"/>
          <geom name="right_shank" class="solid" type="capsule" size="0.022" fromto="0 0 0 0 0 -0.28" mass="0.9" material="metal"/>
          <body name="right_foot" pos="0 0 -0.32">
            <joint name="right_ankle" range="-1.1 0.8"/>
            <geom class="motor" size="0.03 0.028" material="accent"/>
            <geom name="right_foot" class="solid" type="capsule" size="0.022" fromto="-0.07 0 -0.035 0.12 0 -0.035" mass="0.4" material="rubber" solref="0.01 1"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
