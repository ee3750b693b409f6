"""The built-in legged robots. They share one task and differ in their descriptions."""

from .common import ASSETS
from .locomotion import Walking


class Quadruped(Walking):
    """A 12-joint, 12 kg quadruped that follows a velocity command."""

    description = ASSETS / "quadruped.toml"


class Hopper(Walking):
    """A planar, one-legged robot that hops at a commanded speed."""

    description = ASSETS / "hopper.toml"


class Biped(Walking):
    """A planar, two-legged robot that walks at a commanded speed."""

    description = ASSETS / "biped.toml"


class Humanoid(Walking):
    """A 14-joint, 30 kg humanoid that follows a velocity command."""

    description = ASSETS / "humanoid.toml"
