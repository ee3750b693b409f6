"""SARSA (Rummery and Niranjan, 1994; Sutton and Barto, 2018, section 6.4)."""

import numpy as np

from rlrobot.agents.tabular import TabularAgent


class Sarsa(TabularAgent):
    """On-policy tabular TD control, which bootstraps from the action that it takes next."""

    # At a constant alpha its values keep fluctuating, and the greedy policy can enter a loop.
    presets = TabularAgent.presets | {"fast": {"cooling_visits": 20}}

    def get_next_value(self, q_values: np.ndarray, action: np.ndarray) -> np.ndarray:
        # Q(s, a) += alpha * (r + gamma * Q(s', a') - Q(s, a))
        return np.take_along_axis(q_values, action[..., None], axis=2)[..., 0]
