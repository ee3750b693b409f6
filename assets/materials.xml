<!-- The finishes that all the built-in models share. -->
<mujoco>
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>
  <asset>
    <material name="shell" rgba="0.95 0.95 0.93 1" specular="0.3" shininess="0.6"/>
    <material name="metal" rgba="0.17 0.19 0.23 1" specular="0.4" shininess="0.5"/>
    <material name="accent" rgba="0.95 0.45 0.1 1" specular="0.2"/>
    <material name="rubber" rgba="0.07 0.07 0.08 1" specular="0"/>
    <material name="lamp" rgba="0.35 0.85 1 1" emission="0.9"/>
  </asset>
</mujoco>
