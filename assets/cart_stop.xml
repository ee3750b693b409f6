<!-- A 20 kg cart on a road. Its position is that of its nose, and the stop line is at 0. -->
<mujoco model="cart_stop">
  <include file="materials.xml"/>
  <option><flag contact="disable"/></option>

  <asset>
    <material name="road" rgba="0.25 0.26 0.29 1" specular="0"/>
    <mesh name="hull" builtin="supersphere" params="16 0.35 0.45" scale="0.45 0.25 0.14"/>
    <mesh name="cabin" builtin="supersphere" params="16 0.4 0.6" scale="0.24 0.2 0.13"/>
  </asset>

  <default>
    <geom contype="0" conaffinity="0" mass="0" material="shell"/>
    <default class="wheel">
      <geom type="cylinder" size="0.13 0.04" zaxis="0 1 0" material="rubber"/>
      <default class="hub"><geom size="0.06 0.044" material="accent"/></default>
    </default>
  </default>

  <worldbody>
    <geom type="plane" size="0 0 1" pos="0 0 -0.02" material="floor"/>
    <geom type="box" size="40 0.9 0.01" pos="0 0 -0.01" material="road"/>
    <geom type="box" size="0.06 0.9 0.01" pos="0.06 0 -0.005"/>
    <geom type="cylinder" size="0.03" fromto="0.2 1.05 0 0.2 1.05 1.1" material="metal"/>
    <geom type="box" size="0.09 0.09 0.22" pos="0.2 1.05 1.25" material="rubber"/>
    <geom name="red" size="0.09" pos="0.15 1 1.35" material="lamp"/>
    <geom name="green" size="0.09" pos="0.15 1 1.15" material="lamp"/>
    <body name="cart" pos="-0.45 0 0.26">
      <joint name="road" type="slide" axis="1 0 0" damping="10" frictionloss="2"/>
      <geom type="mesh" mesh="hull" mass="20"/>
      <geom type="mesh" mesh="cabin" pos="-0.05 0 0.13" material="metal"/>
      <geom class="wheel" pos="0.27 0.24 -0.13"/>
      <geom class="wheel" pos="0.27 -0.24 -0.13"/>
      <geom class="wheel" pos="-0.27 0.24 -0.13"/>
      <geom class="wheel" pos="-0.27 -0.24 -0.13"/>
      <geom class="hub" pos="0.27 -0.24 -0.13"/>
      <geom class="hub" pos="-0.27 -0.24 -0.13"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="road" gear="60" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
