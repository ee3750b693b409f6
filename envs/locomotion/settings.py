"""The settings of the locomotion task."""

from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from rlrobot.core.settings import Range, make_range_validator, to_range, to_tuple
from rlrobot.mdp.term_config import TaskSettings
from rlrobot.terrain.curriculum import CURRICULUM
from rlrobot.terrain.registry import FLAT, MAX_DELAY_S, MIN_COMMANDED_SPEED_M_S

CURRICULUM_TERRAINS = "slope_up", "slope_down", "stairs_up", "stairs_down", "rough"
SENSOR_NOISE = "sensor_noise"

Speed = Annotated[float, Field(ge=-10, le=10)]


class WalkingSettings(TaskSettings):
    """The robot, its terrain, its inputs and its domain randomization."""

    robot: Annotated[str, BeforeValidator(str)] | None = None
    """The robot's TOML file, if it is not a built-in one."""
    terrain: Annotated[tuple[str, ...], BeforeValidator(to_tuple)] = Field((FLAT,), min_length=1)
    """Each episode is on one of these: NAME or NAME:LEVEL. With curriculum, their levels adapt."""
    terrain_seed: int = Field(0, ge=0)
    """Seeds the tiles of random terrain, which are built once."""
    geom_pool: bool = True
    """Simulate only the tile that an environment is on. false gives it the geoms of all tiles."""
    floor_height_m: float = Field(0.0, ge=-100, le=100)
    """The height of the whole scene. Nothing in the task depends on it."""
    course: bool = False
    """Follow the course's rules: its command, its time limit, and the nominal robot."""
    command: tuple[Speed, Speed, Speed] | None = None
    """A fixed forward speed, sideways speed and yaw rate, instead of random commands."""
    course_m_s: Annotated[float, Field(ge=MIN_COMMANDED_SPEED_M_S, le=10)] | None = None
    """The commanded speed on the course, if it is not the robot's own."""
    command_test: bool | None = None
    """With course, hold command for 10 s under the rules of the command test, without a lane."""
    course_randomization: Annotated[tuple[str, ...], BeforeValidator(to_tuple)] | None = None
    """Events, or sensor_noise, that apply at full size in spite of course or randomise=false."""
    start_noise: float = Field(1.0, ge=0, le=1)
    """A factor on the noise of the initial position, heading and joint angles."""
    history: int = Field(1, ge=0, le=50)
    """Control steps of joint_offset_rad and action to append. It is 0 if observations is given."""
    height_scan: bool = False
    """Add ground_m, the height of the ground around the robot, to the observations."""

    randomise: bool = True
    """False turns off all domain randomization: the settings below, and any added event."""
    friction: Annotated[Range, BeforeValidator(to_range), make_range_validator(0.01, 5)] = (
        0.4,
        1.25,
    )
    """The friction coefficient of the robot's contacts."""
    added_mass: Annotated[Range, BeforeValidator(to_range), make_range_validator(-0.2, 2)] = (
        -0.05,
        0.2,
    )
    """Mass added to the trunk, as a fraction of the robot's."""
    mass_offset: float = Field(0.2, ge=0, le=1)
    """How far the trunk's center of mass may lie fore or aft, in standing heights."""
    leg_error: float = Field(0.32, ge=0, le=0.5)
    """How much too high or too low each leg may be mounted, in standing heights."""
    joint_bias: float = Field(0.1, ge=0, le=1)
    """The largest error of a joint's encoder, as a fraction of its action range."""
    motor_strength: Annotated[Range, BeforeValidator(to_range), make_range_validator(0.1, 3)] = (
        0.9,
        1.1,
    )
    """A factor on each servo's stiffness and damping."""
    latency_s: Annotated[Range, BeforeValidator(to_range), make_range_validator(0, MAX_DELAY_S)] = (
        0.0,
        0.01,
    )
    """How late an action reaches the servos."""
    sensor_noise: float = Field(1.0, ge=0, le=10)
    """A factor on the noise of every sensor."""
    push_m_s: float = Field(1.2, ge=0, le=5)
    """The largest horizontal velocity that a push adds to the trunk."""
    push_rad_s: float = Field(3.0, ge=0, le=20)
    """The largest angular velocity that a push adds about each axis."""
    joint_kick_rad_s: float = Field(10.0, ge=0, le=50)
    """The largest velocity that a joint push adds to each joint."""
    push_interval_s: float = Field(1.5, ge=0.1, le=1000)
    """The mean time between two pushes of the trunk, and between two of the joints."""
    snag_height: float = Field(1.3, ge=0, le=5)
    """A swinging foot is at times held back, until it is at most this many gait lifts high."""
    ramp_steps: int = Field(1_200_000, ge=0, le=10**12)
    """Pushes, snags and the errors of mass, legs and joints grow over this many steps."""

    @field_validator("terrain")
    @classmethod
    def _expand_curriculum(cls, specs: tuple[str, ...]) -> tuple[str, ...]:
        """curriculum:A,B is short for the three SPECs curriculum, A and B."""
        expanded = []
        for spec in specs:
            name, _, listed = spec.partition(":")
            is_curriculum = name.strip().lower() == CURRICULUM
            expanded += [CURRICULUM, *filter(None, listed.split(","))] if is_curriculum else [spec]
        return (CURRICULUM, *CURRICULUM_TERRAINS) if expanded == [CURRICULUM] else tuple(expanded)

    @property
    def has_curriculum(self) -> bool:
        """Whether `terrain` includes the curriculum."""
        return CURRICULUM in self.terrain

    @property
    def terrain_specs(self) -> list[str]:
        """The SPECs of `terrain` other than the curriculum."""
        return [spec for spec in self.terrain if spec != CURRICULUM]

    @property
    def is_nominal(self) -> bool:
        """Whether all domain randomization is off."""
        return (self.course or not self.randomise) and not self.course_randomization

    @property
    def is_command_test(self) -> bool:
        """Whether the rules of the command test apply."""
        return self.course and bool(self.command_test)

    def is_randomized(self, name: str) -> bool:
        """Return whether the optional event `name`, or `SENSOR_NOISE`, applies."""
        return (self.randomise and not self.course) or name in (self.course_randomization or ())
