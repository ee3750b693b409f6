"""The latency between an action and the actuators, in whole physics steps."""

import numpy as np

from rlrobot.core.state import StateDict
from rlrobot.sim.simulation import Simulation


class ActionDelay:
    """Delays each environment's actions by its own latency, of at most `max_latency_s` seconds."""

    def __init__(self, simulation: Simulation, max_latency_s: float) -> None:
        self._simulation = simulation
        num_envs = simulation.num_envs
        self._rows = np.arange(num_envs)[:, None]
        # For each physics step, the age in control steps of the action that the actuators follow.
        self.ages = np.zeros((num_envs, simulation.substeps), np.int64)
        # The actions before the previous one, newest first, for a latency above a control period.
        older_count = max(int(self._compute_ages(np.array([max_latency_s])).max()) - 1, 0)
        self._older_actions = np.zeros((num_envs, older_count, simulation.model.nu))

    def set_latency(self, env_ids: np.ndarray, latency_s: np.ndarray) -> None:
        """Give `env_ids` the latencies `latency_s`, (len(env_ids), 1)."""
        self.ages[env_ids] = self._compute_ages(latency_s)

    def reset(self, env_ids: np.ndarray) -> None:
        """Drop the actions that are still on their way in `env_ids`."""
        self._older_actions[env_ids] = 0

    def record_step(self, env_ids: np.ndarray, previous_action: np.ndarray) -> None:
        """Remember `previous_action`, (num_envs, nu), after `env_ids` have stepped."""
        if self._older_actions.size:
            self._older_actions[env_ids, 1:] = self._older_actions[env_ids, :-1]
            self._older_actions[env_ids, 0] = previous_action[env_ids]

    def get_actions(self, action: np.ndarray, previous_action: np.ndarray) -> np.ndarray:
        """Return each substep's action, (num_envs, substeps, nu), from two (num_envs, nu) ones."""
        history = action[:, None], previous_action[:, None], self._older_actions
        return np.concatenate(history, axis=1)[self._rows, self.ages]

    def get_state_arrays(self) -> StateDict:
        """Return the live arrays that a checkpoint holds, by key."""
        return {"ages": self.ages, "older_actions": self._older_actions}

    def _compute_ages(self, latency_s: np.ndarray) -> np.ndarray:
        simulation = self._simulation
        midpoints_s = (np.arange(simulation.substeps) + 0.5) * simulation.model.opt.timestep
        return np.maximum(np.ceil((latency_s - midpoints_s) / simulation.period_s), 0)
