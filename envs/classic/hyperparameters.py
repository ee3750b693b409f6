"""Tuned learning settings for the door and the carts, by agent family or agent name."""

from math import pi

from rlrobot.mdp.task import Hyperparameters

# The discrete agents share their actions, so that they can be compared. Other tasks keep the
# agents' common default.
DOOR_ACTION_BINS = 9

DOOR: Hyperparameters = {
    "neural": {"worlds": 64, "discount": 0.95, "replay_size": 300_000, "target_rate": 0.05},
    "on_policy": {"discount": 0.95},
    "dqn": {"action_bins": DOOR_ACTION_BINS},
    "tabular": {
        "discount": 0.95,
        "action_bins": DOOR_ACTION_BINS,
        "initial_value": 40,
        "state_bins": (12, 12, 3, 4, 1),
        "state_ranges": ((-60, 60), (-120, 120), (0, 115), (-1, 1), (-1, 1)),
    },
}

CART_BALANCE: Hyperparameters = {
    "neural": {"worlds": 64, "discount": 0.98, "replay_size": 300_000},
    "on_policy": {"discount": 0.98},
    "tabular": {
        "discount": 0.98,
        "state_bins": (4, 4, 6, 6, 1, 1),
        "state_ranges": ((-2.4, 2.4), (-2, 2), (-0.21, 0.21), (-2, 2), (-1, 1), (-1, 1)),
    },
}

CART_SWING_UP: Hyperparameters = {
    "neural": CART_BALANCE["neural"],
    "on_policy": {"discount": 0.98},
    "tabular": {
        "discount": 0.98,
        "tilings": 16,
        "initial_value": 60,
        "state_bins": (3, 4, 16, 10, 1, 1),
        "state_ranges": ((-2.4, 2.4), (-4, 4), (-pi, pi), (-13, 13), (-1, 1), (-1, 1)),
    },
}

CART_STOP: Hyperparameters = {
    "neural": {"worlds": 64, "discount": 0.95, "replay_size": 300_000},
    "on_policy": {"discount": 0.95},
    "tabular": {
        "discount": 0.95,
        "initial_value": 40,
        "state_bins": (15, 8, 2),
        "state_ranges": ((-12, 3), (-2, 6), (0, 1)),
    },
}
