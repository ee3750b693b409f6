"""Q-learning (Watkins, 1989; Sutton and Barto, 2018, section 6.5)."""

import numpy as np

from rlrobot.agents.tabular import TabularAgent


class QLearning(TabularAgent):
    """Off-policy tabular TD control, which bootstraps from the greedy next action."""

    def get_next_value(self, q_values: np.ndarray, action: np.ndarray) -> np.ndarray:
        # Q(s, a) += alpha * (r + gamma * max over a' of Q(s', a') - Q(s, a))
        return q_values.max(axis=2)
