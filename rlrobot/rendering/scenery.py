"""The skybox, the light and the ground materials."""

import mujoco

HORIZON_RGB = [0.87, 0.91, 0.96]
ZENITH_RGB = [0.36, 0.56, 0.86]
WOOD_RGBA = [0.72, 0.47, 0.24, 1]
# The two checker colors of each ground material.
GROUND_COLORS = {
    "floor": ([0.56, 0.61, 0.66], [0.50, 0.55, 0.61]),
    "ice": ([0.74, 0.87, 0.96], [0.68, 0.82, 0.93]),
    "terrain": ([0.78, 0.70, 0.57], [0.74, 0.66, 0.53]),
    "terrain_dark": ([0.68, 0.59, 0.46], [0.64, 0.55, 0.42]),
}


def add_scenery(spec: mujoco.MjSpec) -> None:
    """Add a skybox, a directional light, the `GROUND_COLORS` materials and "wood" to `spec`."""
    textures, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    spec.add_texture(
        name="sky",
        type=textures.mjTEXTURE_SKYBOX,
        builtin=patterns.mjBUILTIN_GRADIENT,
        rgb1=ZENITH_RGB,
        rgb2=[1, 1, 1],
        width=128,
        height=128,
    )
    for name, (light, dark) in GROUND_COLORS.items():
        spec.add_texture(
            name=name,
            type=textures.mjTEXTURE_2D,
            builtin=patterns.mjBUILTIN_CHECKER,
            rgb1=light,
            rgb2=dark,
            width=128,
            height=128,
        )
        material = spec.add_material(name=name, texuniform=True, texrepeat=[2, 2], specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    spec.add_material(name="wood", rgba=WOOD_RGBA, specular=0.1)
    spec.worldbody.add_light(
        name="sun",
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        dir=[0.45, 0.35, -1],
        diffuse=[0.6, 0.58, 0.54],
        specular=[0.2, 0.2, 0.2],
    )
    spec.visual.headlight.ambient = [0.38, 0.39, 0.42]
    spec.visual.headlight.diffuse = [0.25, 0.25, 0.25]
    spec.visual.headlight.specular = [0, 0, 0]
    spec.visual.rgba.haze = [*HORIZON_RGB, 1]
