<!-- A 12 kg quadruped with 0.21 m thighs and shanks. Its servos are in quadruped.toml. -->
<mujoco model="quadruped">
  <include file="materials.xml"/>

  <asset>
    <mesh name="hull" builtin="supersphere" params="20 0.3 0.45" scale="0.165 0.098 0.062"/>
    <mesh name="spine" builtin="supersphere" params="20 0.35 0.5" scale="0.27 0.062 0.036"/>
    <mesh name="head" builtin="supersphere" params="20 0.4 0.45" scale="0.045 0.062 0.048"/>
    <mesh name="visor" builtin="supersphere" params="16 0.4 0.4" scale="0.016 0.048 0.025"/>
    <mesh name="pack" builtin="supersphere" params="16 0.25 0.4" scale="0.11 0.05 0.014"/>
    <mesh name="thigh" builtin="supersphere" params="16 0.6 0.6" scale="0.026 0.017 0.115"/>
  </asset>

  <default>
    <joint armature="0.01" damping="0.05" axis="0 1 0"/>
    <geom contype="0" conaffinity="0" mass="0" material="shell"/>
    <default class="abduction"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="hip"><joint range="-1 3"/></default>
    <default class="knee"><joint range="-2.7 -0.5"/></default>
    <default class="motor">
      <geom type="cylinder" material="metal" zaxis="0 1 0"/>
      <default class="shoulder"><geom size="0.042 0.038" zaxis="1 0 0" mass="0.6"/></default>
      <default class="hip_motor"><geom size="0.043 0.03" mass="0.55"/></default>
      <default class="hip_cap"><geom size="0.027 0.004" material="accent"/></default>
      <default class="knee_cap"><geom size="0.02 0.019"/></default>
    </default>
    <default class="thigh"><geom type="mesh" mesh="thigh" pos="0 0 -0.105" mass="0.35"/></default>
    <!-- These touch the terrain, but not each other. -->
    <default class="solid">
      <geom contype="1"/>
      <default class="shank">
        <geom type="capsule" size="0.012" fromto="0 0 0 0 0 -0.18" mass="0.15" material="metal"/>
      </default>
      <default class="foot">
        <geom size="0.023" pos="0 0 -0.21" mass="0.05" material="rubber" solref="0.01 1"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.33">
      <freejoint/>
      <inertial pos="0 0 0" mass="5.2" diaginertia="0.021 0.075 0.085"/>
      <geom name="trunk" class="solid" type="box" size="0.28 0.095 0.058" group="3"/>
      <geom type="mesh" mesh="hull"/>
      <geom type="mesh" mesh="spine" pos="-0.01 0 0.026"/>
      <geom type="mesh" mesh="pack" pos="-0.01 0 0.06" material="accent"/>
      <geom type="mesh" mesh="head" pos="0.262 0 0.014"/>
      <geom type="mesh" mesh="visor" pos="0.295 0 0.016" material="rubber"/>
      <geom size="0.008" pos="0.306 0.022 0.018" material="lamp"/>
      <geom size="0.008" pos="0.306 -0.022 0.018" material="lamp"/>

      <body name="front_left_shoulder" pos="0.19 0.05 0">
        <joint name="front_left_abduction" class="abduction"/>
        <geom class="shoulder"/>
        <body name="front_left_thigh" pos="0 0.085 0">
          <joint name="front_left_hip" class="hip"/>
          <geom class="hip_motor" pos="0 -0.012 0"/>
          <geom class="hip_cap" pos="0 0.018 0"/>
          <geom class="thigh"/>
          <body name="front_left_shank" pos="0 0 -0.21">
            <joint name="front_left_knee" class="knee"/>
            <geom class="knee_cap"/>
            <geom name="front_left_shank" class="shank"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="front_right_shoulder" pos="0.19 -0.05 0">
        <joint name="front_right_abduction" class="abduction"/>
        <geom class="shoulder"/>
        <body name="front_right_thigh" pos="0 -0.085 0">
          <joint name="front_right_hip" class="hip"/>
          <geom class="hip_motor" pos="0 0.012 0"/>
          <geom class="hip_cap" pos="0 -0.018 0"/>
          <geom class="thigh"/>
          <body name="front_right_shank" pos="0 0 -0.21">
            <joint name="front_right_knee" class="knee"/>
            <geom class="knee_cap"/>
            <geom name="front_right_shank" class="shank"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="rear_left_shoulder" pos="-0.19 0.05 0">
        <joint name="rear_left_abduction" class="abduction"/>
        <geom class="shoulder"/>
        <body name="rear_left_thigh" pos="0 0.085 0">
          <joint name="rear_left_hip" class="hip"/>
          <geom class="hip_motor" pos="0 -0.012 0"/>
          <geom class="hip_cap" pos="0 0.018 0"/>
          <geom class="thigh"/>
          <body name="rear_left_shank" pos="0 0 -0.21">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="knee_cap"/>
            <geom name="rear_left_shank" class="shank"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="rear_right_shoulder" pos="-0.19 -0.05 0">
        <joint name="rear_right_abduction" class="abduction"/>
        <geom class="shoulder"/>
        <body name="rear_right_thigh" pos="0 -0.085 0">
          <joint name="rear_right_hip" class="hip"/>
          <geom class="hip_motor" pos="0 0.012 0"/>
          <geom class="hip_cap" pos="0 -0.018 0"/>
          <geom class="thigh"/>
          <body name="rear_right_shank" pos="0 0 -0.21">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="knee_cap"/>
            <geom name="rear_right_shank" class="shank"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
