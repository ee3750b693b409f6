<!-- A 1 kg cart on a rail, with a free pole of 0.6 m and 0.1 kg. The pole's angle is 0 upright. -->
<mujoco model="cart_pole">
  <include file="materials.xml"/>
  <option><flag contact="disable"/></option>

  <asset>
    <mesh name="cart" builtin="supersphere" params="16 0.3 0.3" scale="0.17 0.09 0.07"/>
  </asset>

  <default>
    <geom contype="0" conaffinity="0" mass="0" material="metal"/>
  </default>

  <worldbody>
    <geom type="plane" size="0 0 1" material="floor"/>
    <geom type="cylinder" size="0.018" fromto="-2.6 0 0.8 2.6 0 0.8"/>
    <geom type="box" size="0.04 0.06 0.44" pos="-2.6 0 0.44" material="shell"/>
    <geom type="box" size="0.04 0.06 0.44" pos="2.6 0 0.44" material="shell"/>
    <body name="cart" pos="0 0 0.8">
      <joint name="rail" type="slide" axis="1 0 0" damping="0.1"/>
      <geom type="mesh" mesh="cart" mass="1" material="shell"/>
      <body name="pole" pos="0 -0.11 0">
        <joint name="pivot" axis="0 1 0" damping="0.001"/>
        <geom type="cylinder" size="0.04 0.025" zaxis="0 1 0"/>
        <geom name="pole" type="capsule" size="0.02" fromto="0 0 0 0 0 0.6" mass="0.1" material="accent"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="rail" gear="12" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
