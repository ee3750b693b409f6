"""The [learning] settings that agents share. The defaults are the `fast` preset on a CPU."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rlrobot.core.machine import MAX_NUM_ENVS, MAX_THREADS
from rlrobot.core.schedule import Schedule
from rlrobot.core.settings import Settings, to_tuple
from rlrobot.inference.mlp import Activation

MAX_UPDATES = 1024

Width = Annotated[int, Field(ge=1, le=16_384)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(to_tuple), Field(min_length=1, max_length=16)]
Gain = Annotated[float, Field(ge=0.001, le=100)]
Bin = Annotated[int, Field(ge=2, le=10_000)]
Bins = Annotated[tuple[Bin, ...], BeforeValidator(to_tuple), Field(min_length=1)]


class RunnerSettings(Settings):
    """The settings that the runner reads. Every agent's settings extend them."""

    worlds: int = Field(32, ge=1, le=MAX_NUM_ENVS)
    """Number of parallel environments."""
    checkpoint_s: float = Field(60.0, ge=0.01, le=10**8)
    """Training time between checkpoints."""
    judge_steps: int = Field(50_000, ge=0, le=10**12)
    """Minimum steps between the periodic evaluations that select the best policy. 0 is off."""
    film_s: float = Field(0.0, ge=0, le=10**8)
    """Training time between videos of the policy. 0 disables them."""
    early_episode_steps: int = Field(0, ge=0, le=10**9)
    """Truncate most episodes near this length, which doubles every 100,000 steps. 0 disables it."""
    env_processes: Literal["auto"] | Annotated[int, Field(ge=0, le=MAX_THREADS)] = "auto"
    """Worker processes for the environments. auto uses them for slow third-party environments."""
    env_timeout_s: float = Field(60.0, gt=0, le=10**6)
    """The longest wait for a step or a reset in a worker process."""
    training_step_s: float = Field(0.0, ge=0, le=0.02)
    """MuJoCo's time step in training alone. 0 is the task's physics_step_s, as in evaluation."""


class NeuralSettings(RunnerSettings):
    """The settings of every agent that trains a neural network."""

    discount: float = Field(0.99, ge=0, le=1)
    """Discount factor (gamma)."""
    batch_size: int = Field(256, ge=1, le=262_144)
    """Transitions in each gradient step."""
    hidden: Widths = (128, 128)
    """Widths of the hidden layers."""
    activation: Activation = "relu"
    """Activation function of the hidden layers: relu, elu, tanh or silu."""
    rms_norm: bool = True
    """Scale each hidden layer to unit root mean square before its activation."""
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """Adam's learning rate for the critics, and for SAC's temperature."""
    cooling_steps: int = Field(0, ge=0, le=10**12)
    """Learning rates decay as 1 / sqrt(1 + steps / this). 0 keeps them constant."""
    late_discount: float = Field(0.0, ge=0, le=1)
    """The discount rises to this value, with 1 - discount decaying as the learning rates do."""
    normalise_observations: bool = True
    """Standardize observations by their running mean and deviation, and clip them at 10."""
    input_gains: dict[str, Gain] = {}
    """The deviation of each of a task's observation terms after that, by name, if it is not 1."""
    history_gain: Gain = 1.0
    """The same for every input from an earlier step."""
    normalise_rewards: bool = True
    """Scale rewards by the running root mean square of the discounted return."""
    privileged: bool = True
    """Append the environment's info["privileged"], if it has one, to the critic's observation."""
    averaging_rate: float = Field(0.02, gt=0, le=1)
    """Rate of the exponential moving average of the policy that is saved. 1 saves the latest."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Data type of matrix multiplications. auto is bfloat16 where the processor supports it."""
    compile: bool = True
    """Trace and compile the action selection and the update. false runs them as eager torch."""
    learner_threads: int = Field(1, ge=1, le=MAX_THREADS)
    """Maximum number of torch threads on a CPU. The number affects rounding."""

    def get_schedules(self) -> dict[str, Schedule]:
        """Return the schedule of each setting that changes during training."""
        max_discount = max(self.discount, self.late_discount)
        return {
            "learning_rate": self.make_lr_schedule(self.learning_rate),
            "discount": Schedule(
                self.discount, 1, self.cooling_steps, "inverse_sqrt", max_discount
            ),
        }

    def make_lr_schedule(self, initial: float) -> Schedule:
        """Return the decay of a learning rate that starts at `initial`."""
        return Schedule(initial, 0, self.cooling_steps, "inverse_sqrt")


class AgentSettings(NeuralSettings):
    """The settings of the off-policy neural agents."""

    updates: float = Field(4.0, gt=0, le=MAX_UPDATES)
    """Critic gradient steps for each step of the vectorized environment."""
    target_rate: float = Field(0.02, gt=0, le=1)
    """Polyak averaging rate of the target networks (tau)."""
    return_steps: int = Field(3, ge=1, le=100)
    """Rewards summed before bootstrapping (n-step returns)."""
    replay_size: int = Field(1_000_000, ge=1, le=2_000_000_000)
    """Capacity of the replay buffer, in transitions."""
    recency: int = Field(1, ge=0, le=20)
    """Transitions are sampled in proportion to their recency to this power. 0 is uniform."""
    warmup_steps: int = Field(5_000, ge=0, le=2_000_000_000)
    """Steps of uniformly random actions before learning starts."""
    damp_jitter: bool = False
    """Scale down normalized inputs that have a low autocorrelation during the warm-up."""
    value_scale: float = Field(20.0, gt=0, le=10_000)
    """Root mean square of the discounted return after reward normalization."""

    def get_frozen_actor_steps(self) -> int:
        """Return the steps for which the policy is not updated when it is fine-tuned."""
        return 0
