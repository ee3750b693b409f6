<!-- A door of 0.9 x 2 m, with stops at 0 and 115 degrees and a spring that presses it shut. -->
<mujoco model="door">
  <include file="materials.xml"/>
  <option><flag contact="disable"/></option>

  <asset>
    <material name="ghost" rgba="0.1 0.45 0.85 0.3" specular="0"/>
  </asset>

  <default>
    <geom type="box" contype="0" conaffinity="0" mass="0" material="shell"/>
  </default>

  <worldbody>
    <geom type="plane" size="0 0 1" material="floor"/>
    <geom size="0.4 0.05 1.15" pos="-0.45 0.08 1.15"/>
    <geom size="0.4 0.05 1.15" pos="1.35 0.08 1.15"/>
    <geom size="0.5 0.05 0.115" pos="0.45 0.08 2.185"/>
    <geom size="0.03 0.06 1.035" pos="-0.03 0.08 1.035" material="metal"/>
    <geom size="0.03 0.06 1.035" pos="0.93 0.08 1.035" material="metal"/>
    <geom size="0.51 0.06 0.025" pos="0.45 0.08 2.05" material="metal"/>
    <!-- Shows the commanded angle. -->
    <body name="target" mocap="true">
      <geom size="0.48 0.005 1.01" pos="0.48 0 1.02" material="ghost"/>
    </body>
    <body name="door">
      <joint name="hinge" axis="0 0 -1" range="0 2.007" stiffness="5" springref="-0.4" damping="3" frictionloss="1"/>
      <geom name="leaf" size="0.45 0.02 1" pos="0.45 0 1.02" mass="25" material="accent"/>
      <geom type="cylinder" size="0.012" fromto="0.82 -0.07 1 0.82 0.07 1" material="metal"/>
      <geom type="capsule" size="0.012" fromto="0.82 -0.07 1 0.7 -0.07 1" material="metal"/>
      <geom type="capsule" size="0.012" fromto="0.82 0.07 1 0.7 0.07 1" material="metal"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="hinge" gear="30" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
