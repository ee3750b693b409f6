"""The locomotion task: a legged robot follows a velocity command."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import mujoco
import numpy as np

from rlrobot.core.errors import UsageError
from rlrobot.core.mirror import Mirror
from rlrobot.core.state import StateDict
from rlrobot.mdp import observations as mdp_observations
from rlrobot.mdp import rewards as mdp_rewards
from rlrobot.mdp import terminations as mdp_terminations
from rlrobot.mdp.task import EpisodeRules, Hyperparameters, Task
from rlrobot.mdp.term_config import TaskSettings, TermConfig
from rlrobot.mdp.terms import CommandTerm, EventTerm, ObservationTerm, TerminationTerm
from rlrobot.rendering.scenery import add_scenery
from rlrobot.robots.action_delay import ActionDelay
from rlrobot.robots.robot import Robot
from rlrobot.robots.state import LeggedState, add_leg_sensors
from rlrobot.robots.symmetry import find_robot_symmetry

from . import commands as walk_commands
from . import events as walk_events
from . import hyperparameters, robot_defaults, symmetry, term_selection, visuals
from . import observations as walk_observations
from . import rewards as walk_rewards
from .arena import Arena
from .course_rules import (
    CommandTestRules,
    LaneRules,
    has_finished,
    has_foot_in_pit,
    has_left_lane,
    summarize_episodes,
)
from .episode_metrics import EpisodeMetrics
from .gait import GaitClock
from .randomization import Randomization
from .settings import WalkingSettings
from .suite import TerrainSuite

KEYBOARD_EPISODE_S = 1e7
SERVO_METADATA = "pose_rad", "range_rad", "stiffness_nm_rad", "damping_nms_rad", "torque_limit_nm"


class Walking(Task):
    """The legged robot of a TOML file follows a velocity command."""

    # The settings `history` and `height_scan` add to these.
    observations = {
        "command": walk_observations.get_velocity_command,
        "clock": walk_observations.get_gait_clock,
        "ground_m": ObservationTerm(mdp_observations.get_height_scan, noise=0.01, optional=True),
        "velocity_m_s": ObservationTerm(mdp_observations.get_base_velocity, noise=0.05),
        "spin_rad_s": ObservationTerm(mdp_observations.get_base_spin, noise=0.1),
        "gravity": ObservationTerm(mdp_observations.get_projected_gravity, noise=0.02),
        "joint_speed_rad_s": ObservationTerm(mdp_observations.get_joint_speed, noise=0.5),
        "joint_offset_rad": ObservationTerm(
            mdp_observations.get_joint_offset, noise=0.01, bias=walk_observations.get_encoder_bias
        ),
        "action": mdp_observations.get_last_action,
        "torque_nm": ObservationTerm(mdp_observations.get_joint_torque, optional=True),
    }
    critic_observations = {
        "height_m": mdp_observations.get_base_height,
        "foot_lift_m": mdp_observations.get_foot_lift,
        "stance": mdp_observations.get_foot_stance,
        "friction": walk_observations.get_friction,
        "added_mass": walk_observations.get_added_mass,
        "leg_drop_m": walk_observations.get_leg_drop,
        "mass_offset_m": walk_observations.get_mass_offset,
        "local_ground_m": walk_observations.get_local_ground,
    }
    rewards = {
        mdp_rewards.alive: 3.0,
        walk_rewards.follow_speed: 3.5,
        walk_rewards.follow_turn: 1.6,
        walk_rewards.foot_lift_error: -4.0,
        walk_rewards.off_beat: -1.5,
        mdp_rewards.foot_slip: -7.0,
        walk_rewards.foot_drag: -2.5,
        walk_rewards.tilt: -2.0,
        walk_rewards.height_error: -3.0,
        walk_rewards.low_clearance: -6.0,
        mdp_rewards.bounce: -0.5,
        mdp_rewards.wobble: -0.1,
        walk_rewards.posture_error: -1.0,
        mdp_rewards.action_change: -0.5,
        mdp_rewards.effort: -0.5,
        mdp_rewards.shank_contact: -0.5,
    }
    # For training. With `course`, the course's rules end the episodes instead.
    terminations = {
        "trunk_contact": mdp_terminations.has_trunk_contact,
        "tilted": mdp_terminations.is_tilted,
        "collapsed": mdp_terminations.is_collapsed,
        "foot_in_pit": has_foot_in_pit,
        "shank_contact": TerminationTerm(mdp_terminations.has_shank_contact, enabled=False),
        "left_lane": TerminationTerm(has_left_lane, truncates=True),
        "finished": TerminationTerm(has_finished, truncates=True),
    }
    # The settings hold their ranges. With `course` or `randomise=false`, only required ones run.
    events = {
        "terrain": EventTerm(walk_events.sample_terrain, required=True),
        "friction": walk_events.randomize_friction,
        "added_mass": walk_events.randomize_added_mass,
        "mass_offset": walk_events.randomize_mass_offset,
        "leg_error": walk_events.randomize_leg_mounts,
        "joint_bias": walk_events.randomize_joint_bias,
        "motor_strength": walk_events.randomize_motor_strength,
        "latency": walk_events.randomize_latency,
        "physics": EventTerm(walk_events.apply_physics, required=True),
        "initial_state": EventTerm(walk_events.sample_initial_state, required=True),
        "curriculum": EventTerm(walk_events.update_curriculum, mode="step", required=True),
        "terrain_pushes": EventTerm(walk_events.apply_terrain_pushes, mode="step", required=True),
        "pushes": EventTerm(walk_events.apply_pushes, mode="step"),
        "snags": EventTerm(walk_events.apply_snags, mode="step"),
    }
    commands = {
        "velocity": CommandTerm(
            walk_commands.sample_velocity,
            shape=(3,),
            interval_s=4.0,
            after="physics",
            update=walk_commands.steer_along_lane,
        ),
    }

    Settings = WalkingSettings
    settings: WalkingSettings
    # The robot's file, unless the setting `robot` names another.
    description: ClassVar[Path | None] = None
    training = hyperparameters.WALKING
    keys = "up and down: speed; left and right: turn; page up and down: sideways; enter: stand"
    unsaved_attributes = (
        *("robot", "arena", "body", "gait", "velocity_command"),
        *("randomization", "action_delay", "episode_metrics"),
    )

    @classmethod
    def load_robot(cls, path: str | Path | None) -> Robot:
        """Return the robot of the TOML file `path`, or else that of `description`."""
        if not (path := path or cls.description):
            raise UsageError("Name the robot's TOML file, which rlrobot import-robot writes.")
        return Robot(Path(path).expanduser())

    @classmethod
    def configure(cls, values: Mapping[str, Any]) -> TaskSettings:
        """Return the settings for `values`, with defaults for the robot's size and feet."""
        robot = cls.load_robot(values.get("robot"))
        settings: Any = super().configure({**robot_defaults.get_settings(robot), **values})
        # A weight that a subclass has changed or dropped stays so.
        own, base = cls.get_reward_weights(), Walking.get_reward_weights()
        weights = robot_defaults.get_reward_weights(robot)
        weights = {name: weight for name, weight in weights.items() if own.get(name) == base[name]}
        history = term_selection.resolve_history(settings, values)
        return settings.model_copy(update={"reward": weights | settings.reward, "history": history})

    @classmethod
    def get_default_hyperparameters(cls, settings: WalkingSettings) -> Hyperparameters:
        """Return `training`, adapted to the robot and the control period of `settings`."""
        needs_balance = cls.load_robot(settings.robot).needs_balance
        changes = hyperparameters.BALANCING if needs_balance else hyperparameters.TROTTING
        merged = {name: cls.training.get(name, {}) | table for name, table in changes.items()}
        tables = cls.rescale_discounts(cls.training | merged, settings)
        return hyperparameters.adapt_to_task(tables, cls, settings)

    @classmethod
    def trials(cls, settings: WalkingSettings) -> TerrainSuite:
        """Return the course, for the robot and the training conditions of `settings`."""
        return TerrainSuite(settings, cls.load_robot(settings.robot))

    @cached_property
    def robot(self) -> Robot:
        """The robot's description and dimensions."""
        return self.load_robot(self.settings.robot)

    @cached_property
    def arena(self) -> Arena:
        """The terrain, and each environment's tile of it."""
        return Arena(self.num_envs, self.robot, self.settings)

    def build(self) -> mujoco.MjSpec:
        spec, description = self.robot.build(), self.robot.description
        add_leg_sensors(spec, description.trunk, list(description.feet))
        add_scenery(spec)
        visuals.add_payload(spec, self.robot)
        self.arena.add_to(spec)
        return spec

    def build_physics(self) -> mujoco.MjSpec:
        with self.arena.use_geom_pool():
            return self.build()

    def select_terms(self, config: TermConfig) -> TermConfig:
        return term_selection.select_terms(config, self.settings, self.arena.ground.is_level)

    def prepare(self) -> None:
        worlds, robot, arena = self.worlds, self.robot, self.arena
        self.view = visuals.get_view(robot, float(arena.finish_m.max()))
        if arena.has_lanes or self.settings.course:
            self.episode_s = arena.time_limit_s
        worlds.reset(np.arange(self.num_envs))
        self.body = LeggedState(
            worlds, robot.pose_rad, robot.root, robot.height_m, robot.foot_rest_m, arena
        )
        self.gait = GaitClock(self)
        self.velocity_command = walk_commands.VelocityCommand(self)
        self.randomization = Randomization(worlds, robot, arena, self.settings)
        self.action_delay = ActionDelay(worlds, max(self.settings.latency_s[1], arena.max_delay_s))
        self.episode_metrics = EpisodeMetrics(self)

    def start(self, env_ids: np.ndarray) -> None:
        self.action_delay.reset(env_ids)
        self.body.update(self.steps == 0)
        self.episode_metrics.reset(env_ids)

    def forget(self) -> None:
        self.randomization.step_count[...] = 0
        if self.arena.curriculum:
            self.arena.curriculum.level_index[:] = 0

    def control(self) -> np.ndarray:
        robot = self.robot
        if self.settings.is_nominal and not self.arena.max_delay_s:
            return robot.pose_rad + robot.range_rad * self.action
        actions = self.action_delay.get_actions(self.action, self.previous_action)
        return (
            robot.pose_rad + robot.range_rad * actions + self.randomization.joint_bias_rad[:, None]
        )

    def sense(self, env_ids: np.ndarray) -> None:
        self.body.update(self.steps == 0)
        self.action_delay.record_step(env_ids, self.previous_action)
        self.randomization.record_steps(len(env_ids) * self.total_num_envs // self.num_envs)
        self.velocity_command.update_errors()
        self.gait.update_target_lift()
        self.episode_metrics.record_step(env_ids)

    def outcome(self) -> dict[str, np.ndarray]:
        return summarize_episodes(self, fell=self.terminated())

    def get_episode_rules(self) -> EpisodeRules:
        if not self.settings.course:
            return self
        return (CommandTestRules if self.settings.is_command_test else LaneRules)(self)

    def get_state_arrays(self) -> StateDict:
        return {
            "arena": self.arena.get_state_arrays(),
            "body": self.body.get_state_arrays(),
            "gait": self.gait.get_state_arrays(),
            "tracking": self.velocity_command.get_state_arrays(),
            "randomization": self.randomization.get_state_arrays(),
            "action_delay": self.action_delay.get_state_arrays(),
            "episode_metrics": self.episode_metrics.get_state_arrays(),
        }

    def get_export_metadata(self) -> dict[str, Any]:
        robot = self.robot
        return super().get_export_metadata() | {
            "gait_period_s": robot.description.gait.period_s,
            "standing_height_m": robot.height_m,
            "joints": robot.joint_names,
            "feet": list(robot.description.feet),
            **{key: [getattr(servo, key) for servo in robot.servos] for key in SERVO_METADATA},
        }

    def get_log_metrics(self) -> dict[str, float]:
        levels = self.arena.curriculum.get_mean_levels() if self.arena.curriculum else {}
        return {f"level/{name}": level for name, level in levels.items()}

    def get_symmetry_probe_settings(self) -> dict[str, Any]:
        return symmetry.get_probe_settings(self)

    def prepare_symmetry_probe(self) -> None:
        symmetry.prepare_probe(self)

    def mirror_state(self) -> Mirror:
        return symmetry.mirror_state(self, find_robot_symmetry(self.robot, self.worlds.model))

    def trajectory(self) -> dict[str, np.ndarray]:
        body = self.body
        return {
            "action": self.action,
            "command": self.velocity_command.value,
            "position_m": body.position_m,
            "quaternion": body.root.get_pose(self.worlds.qpos)[1],
            "travel_m_s": body.travel_m_s,
            "spin_rad_s": body.spin_rad_s,
            "joint_rad": body.pose_rad + body.joint_offset_rad,
            "joint_speed_rad_s": body.joint_speed_rad_s,
            "torque_nm": body.torque_nm,
            "foot_contact": body.stance,
            "foot_lift_m": body.foot_lift_m,
            "shanks_touching": body.shanks_touching,
        }

    def dress(self, model: mujoco.MjModel, data: mujoco.MjData, env_id: int) -> None:
        visuals.show_terrain(model, self.robot, self.arena, env_id)

    def caption(self, env_id: int) -> str:
        command, in_lane = self.velocity_command.value[env_id], bool(self.arena.in_lane[env_id])
        return visuals.format_caption(command, self.body, env_id, in_lane)

    def get_ground_height(self, env_id: int, points_m: np.ndarray) -> np.ndarray:
        return self.arena.ground.get_heights(self.arena.tile[[env_id]], points_m[None])[0]

    def handle_key(self, key: str) -> None:
        self.velocity_command.apply_key(key)
        # The user decides where the robot goes, and for how long.
        self.episode_s = KEYBOARD_EPISODE_S
        self.arena.remove_level_lanes()
