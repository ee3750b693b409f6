"""A custom agent: TD3 with a setting for the pessimism of its TD target."""

from pydantic import Field
from torch import Tensor

import rlrobot
from rlrobot.agents.actor_critic import action_values
from rlrobot.agents.td3 import TD3, TD3Settings


class DialSettings(TD3Settings):
    pessimism: float = Field(0.5, ge=0, le=5)


class Dial(TD3):
    """Bootstraps from the critics' mean minus `pessimism` times their standard deviation."""

    Settings = DialSettings

    def target_value(self, state: Tensor) -> Tensor:
        action = self.unsquashed(self.target_actor, state).tanh()
        values = action_values(self.target_critics, state, action)
        return values.mean(dim=0) - self.setting("pessimism") * values.std(dim=0)


rlrobot.register_agent("dial", Dial)

if __name__ == "__main__":
    print(rlrobot.evaluate(rlrobot.train("Door-v0", "dial", seconds=20, set={"pessimism": 0.3})))
