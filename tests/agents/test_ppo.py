"""PPO against independent implementations."""

import copy
import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import distributions

import rlrobot
from rlrobot.agents.algorithm import Transition
from rlrobot.agents.distributions import Categorical, Gaussian
from rlrobot.agents.rollout_buffer import RolloutBatch, compute_gae
from rlrobot.core.state import read_state
from rlrobot.inference.actions import DiscreteActions

# Too many combinations for one head, so there are three, of which two are padded.
HEAD_SIZES = [3, 9, 5]
MULTI_DISCRETE = gym.spaces.MultiDiscrete(HEAD_SIZES)


def compute_reference_gae(outcomes, values, discount, gae_lambda):
    """Sum the discounted TD errors from each step to the end of its episode or of the rollout."""
    advantages = np.zeros(outcomes.shape[:2])
    for start, env_index in np.ndindex(advantages.shape):
        for step in range(start, len(outcomes)):
            reward, terminated, is_valid = outcomes[step, env_index]
            if not is_valid:
                break
            next_value = 0 if terminated else values[step + 1, env_index]
            td_error = reward + discount * next_value - values[step, env_index]
            advantages[start, env_index] += (discount * gae_lambda) ** (step - start) * td_error
            if terminated:
                break
    return advantages


@pytest.mark.parametrize("seed", range(20))
def test_gae_matches_a_reference_loop(seed):
    rng, length, num_envs = np.random.default_rng(seed), [1, 2, 7, 16, 33][seed % 5], 6
    discount, gae_lambda = rng.choice([0, 0.5, 0.9, 0.99, 1], 2, p=[0.1, 0.1, 0.3, 0.3, 0.2])
    terminated, truncated, diverged = rng.random((3, length, num_envs)) < 0.08
    is_valid = ~diverged
    is_valid[1:] &= ~(terminated | truncated)[:-1]
    outcomes = np.stack([rng.normal(size=is_valid.shape), terminated, is_valid], axis=2)
    values = rng.normal(size=(length + 1, num_envs))
    actual = compute_gae(*map(torch.tensor, (outcomes, values, discount, gae_lambda)))
    expected = compute_reference_gae(outcomes, values, discount, gae_lambda)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_truncation_bootstraps_from_the_final_observation_and_termination_does_not(make_algorithm):
    overrides = {"rollout_steps": 3, "discount": 0.5, "gae_lambda": 1, "batch_size": 24}
    overrides |= {"normalise_observations": False, "normalise_rewards": False}
    algorithm = make_algorithm("ppo", **overrides)
    compute_values = algorithm.model.compute_values
    algorithm.model.compute_values = lambda state: state[:, 0] + 0 * compute_values(state)
    # The value of step t's observation is 10 * t. In the first step, environment 0 terminates and
    # environment 1 is truncated, so their second step only resets them.
    for step in range(3):
        observation = np.full((8, 7), 10 * step, np.float32)
        algorithm.select_actions(observation)
        terminated, is_valid = (np.arange(8) == 0) & (step == 0), (np.arange(8) > 1) | (step != 1)
        algorithm.record_transition(Transition(np.ones(8), terminated, is_valid, observation + 10))
        algorithm.update_parameters()
    rows = algorithm.rollout_buffer.get_rows()
    targets = rows.value_target.view(3, 8)
    assert targets[0, :3].tolist() == [1, 1 + 10 / 2, 1 + 1 / 2 + 1 / 4 + 30 / 8]
    assert targets[2].tolist() == [1 + 30 / 2] * 8
    advantages = rows.advantage[rows.valid_mask > 0]
    assert len(advantages) == 22
    assert (advantages.mean(), advantages.std(correction=0)) == pytest.approx((0, 1), abs=1e-6)


def make_reference_distributions(distribution, outputs):
    """Return a torch distribution for each column of the action."""
    if isinstance(distribution, Gaussian):
        return list(map(distributions.Normal, outputs.T, distribution.log_std.exp()))
    heads = outputs.unflatten(1, (len(HEAD_SIZES), -1)).unbind(dim=1)
    pairs = zip(heads, HEAD_SIZES, strict=True)
    return [distributions.Categorical(logits=logits[:, :size]) for logits, size in pairs]


def compute_reference_log_prob_and_entropy(distribution, outputs, sample):
    columns = make_reference_distributions(distribution, outputs)
    log_prob = sum(column.log_prob(value) for column, value in zip(columns, sample.T, strict=True))
    return log_prob, sum(column.entropy() for column in columns)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_log_probabilities_and_entropies_match_torch_distributions(is_discrete):
    torch.manual_seed(0)
    if is_discrete:
        distribution, output_size = Categorical(DiscreteActions(MULTI_DISCRETE, ())), 27
    else:
        distribution, output_size = Gaussian(3, 0.5), 3
        distribution.log_std.data += torch.tensor([-1, 0, 2])
    outputs = 3 * torch.randn(40, output_size)
    sample = distribution.sample(outputs)
    actual = distribution.compute_log_prob(outputs, sample), distribution.compute_entropy(outputs)
    expected = compute_reference_log_prob_and_entropy(distribution, outputs, sample)
    torch.testing.assert_close(actual, expected)


def test_sampling_frequencies_follow_the_softmax_and_exclude_padding():
    torch.manual_seed(0)
    logits = torch.randn(3, 9)
    logits[0, 3:] = 50
    distribution = Categorical(DiscreteActions(MULTI_DISCRETE, ()))
    sample = distribution.sample(logits.flatten().expand(20_000, -1))
    for head, size in enumerate(HEAD_SIZES):
        frequencies = np.bincount(sample[:, head].long()) / len(sample)
        np.testing.assert_allclose(frequencies, logits[head, :size].softmax(0), atol=0.012)


def test_gaussian_samples_have_the_mean_and_initial_std():
    torch.manual_seed(0)
    sample = Gaussian(2, 0.3).sample(torch.tensor([1.0, -2.0]).expand(20_000, -1)).detach()
    np.testing.assert_allclose(torch.std_mean(sample, dim=0), [[0.3, 0.3], [1, -2]], atol=0.01)


@pytest.mark.parametrize("max_grad_norm", [0.02, 1e6])
@pytest.mark.parametrize("action_space", [None, MULTI_DISCRETE], ids=["Box", "MultiDiscrete"])
def test_updates_match_plain_torch(action_space, max_grad_norm, make_algorithm):
    settings = {"clip_range": 0.1, "entropy_coefficient": 0.03, "learning_rate": 0.002}
    algorithm = make_algorithm("ppo", "cpu", action_space, max_grad_norm=max_grad_norm, **settings)
    model = algorithm.model.double()
    model.actor_learning_rate.fill_(0.005)
    for module in model.modules():
        module.matmul_dtype = torch.float64
    reference = copy.deepcopy(model)
    actor_parameters = [*reference.actor.parameters(), *reference.distribution.parameters()]
    optimizers = (
        torch.optim.Adam(actor_parameters, 0.005),
        torch.optim.Adam(reference.critic.parameters(), 0.002),
    )
    torch.manual_seed(0)
    # The scale varies, because Adam's step does not depend on a constant factor on the gradient.
    for scale in (1, 30, 0.1, 5):
        state, (noise, advantage, target) = torch.randn(32, 7).double(), torch.randn(3, 32).double()
        advantage, target, is_valid = scale * advantage, scale * target, torch.rand(32) < 0.8
        outputs = reference.actor(state[:, :5])[0]
        action = reference.distribution.sample(outputs).detach()
        log_prob, entropy = compute_reference_log_prob_and_entropy(
            reference.distribution, outputs, action
        )
        old_log_prob = log_prob.detach() + 0.2 * noise
        ratio = (log_prob - old_log_prob).exp()
        clipped = torch.where(advantage > 0, ratio.clamp(max=1.1), ratio.clamp(min=0.9))
        expected = {
            "actor_loss": -(clipped * advantage + 0.03 * entropy)[is_valid].mean(),
            "critic_loss": (reference.critic(state).flatten() - target)[is_valid].square().mean(),
            "entropy": entropy[is_valid].mean() / action.shape[1],
            "kl": (ratio - 1 - ratio.log())[is_valid].mean(),
            "clip_fraction": ((ratio - 1).abs() > 0.1)[is_valid].double().mean(),
        }
        assert 0.2 < expected["clip_fraction"] < 0.9
        for optimizer, name in zip(optimizers, ("actor_loss", "critic_loss"), strict=True):
            optimizer.zero_grad()
            expected[name].backward()
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_grad_norm)
            optimizer.step()
        batch = RolloutBatch(state, action, old_log_prob, advantage, target, is_valid.double())
        metrics = model.update_actor(batch) | model.update_critic(batch)
        torch.testing.assert_close(
            {name: metrics[name] for name in expected}, expected, atol=1e-5, rtol=1e-5
        )
    parameters = list(model.parameters()), list(reference.parameters())
    torch.testing.assert_close(*parameters, atol=1e-5, rtol=0)


def replace_kl(algorithm, kl):
    update = algorithm.model.update_actor
    algorithm.model.update_actor = lambda batch: update(batch) | {"kl": torch.tensor(kl)}


@pytest.mark.parametrize(
    ("target_kl", "kl", "expected_rates"),
    [
        (0.02, 0.031, [1e-3, 1e-3 / 1.5, 1e-3 / 2.25]),
        (0.02, 0.029, [1e-3] * 3),
        (0.02, 0.014, [1e-3] * 3),
        (0.02, 0.013, [1e-3, 1.5e-3, 2e-3, 2e-3]),
        (0, 5.0, [1e-3] * 3),
        (0.02, 5.0, [1e-3 / 1.5**n for n in range(12)] + [1e-5, 1e-5]),
    ],
)
def test_the_actor_learning_rate_adapts_to_the_kl_within_its_limits(
    target_kl, kl, expected_rates, make_algorithm, step_algorithm
):
    algorithm = make_algorithm("ppo", target_kl=target_kl, learning_rate=1e-3, cooling_steps=0)
    replace_kl(algorithm, kl)
    for expected in expected_rates:
        step_algorithm(algorithm, 4)
        metrics = algorithm.get_metrics()
        assert (metrics["learning_rate"], metrics["kl"]) == pytest.approx((expected, kl))


def test_each_epoch_uses_every_transition_once_in_a_new_order(make_algorithm, step_algorithm):
    algorithm, samples = make_algorithm("ppo", epochs=3, batch_size=8), []
    update = algorithm.model.update_actor
    algorithm.model.update_actor = lambda batch: samples.append(batch.action[:, 0]) or update(batch)
    step_algorithm(algorithm, 4)
    epochs = torch.cat(samples).view(3, 32).tolist()
    expected = sorted(algorithm.rollout_buffer.get_rows().action[:, 0].tolist())
    assert [sorted(epoch) for epoch in epochs] == [expected] * 3
    assert epochs[0] != epochs[1] != epochs[2]


def test_the_probability_ratio_is_one_before_the_first_update(make_algorithm, step_algorithm):
    algorithm = make_algorithm("ppo", epochs=1, batch_size=32, normalise_observations=True)
    step_algorithm(algorithm, 4)
    metrics = algorithm.get_metrics()
    assert (metrics["kl"], metrics["clip_fraction"]) == pytest.approx((0, 0), abs=1e-6)


def test_fine_tuning_freezes_the_actor_for_settling_steps(make_algorithm, step_algorithm):
    parent = make_algorithm("ppo", averaging_rate=1)
    step_algorithm(parent, 4)
    algorithm = make_algorithm(
        "ppo", settling_steps=96, learning_rate=1e-3, target_kl=0.02, cooling_steps=0
    )
    algorithm.load_policy(parent.export_policy())
    model, initial_critic = algorithm.model, copy.deepcopy(algorithm.model.critic)
    step_algorithm(algorithm, 8)
    torch.testing.assert_close(model.actor.state_dict(), parent.model.actor.state_dict())
    assert not torch.equal(model.critic.layers[0].weight, initial_critic.layers[0].weight)
    assert "settling_steps = 96" in algorithm.list_warnings()[0]
    step_algorithm(algorithm, 4)
    assert not torch.equal(model.actor.layers[0].weight, parent.model.actor.layers[0].weight)
    # The zero KL of the frozen actor has not raised the rate.
    assert algorithm.get_metrics()["learning_rate"] == pytest.approx(1e-3)
    assert not algorithm.list_warnings()


@pytest.mark.parametrize("action_space", [None, MULTI_DISCRETE], ids=["Box", "MultiDiscrete"])
@pytest.mark.parametrize("stop_step", [2, 4, 7])
def test_the_state_restores_exactly_at_any_point_of_a_rollout(
    stop_step, action_space, make_algorithm, step_algorithm
):
    uninterrupted, resumed = (
        make_algorithm("ppo", "cpu", action_space, cooling_steps=20, target_kl=1) for _ in range(2)
    )
    step_algorithm(uninterrupted, stop_step)
    resumed.load_state_dict(uninterrupted.state_dict())
    for algorithm in (uninterrupted, resumed):
        step_algorithm(algorithm, 13 - stop_step)
    np.testing.assert_equal(resumed.state_dict(), uninterrupted.state_dict())


def test_no_transition_crosses_the_restart_of_a_third_party_environment(tiny_for):
    run = rlrobot.train("CartPole-v1", "ppo", steps=12, set=tiny_for("ppo"))
    state = read_state(rlrobot.resume(run, steps=20).path / "checkpoint.safetensors")
    is_valid = state["algorithm"]["rollout_buffer"]["outcomes"][:5, :, 2]
    assert is_valid.tolist() == [[flag] * 4 for flag in (1, 1, 0, 1, 1)]


class Bandit(gym.Env):
    """One-step episodes. The best action is 1 if the observation is positive, and else 0."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = np.float32([math.copysign(1, self.np_random.normal())])
        return self.sign, {}

    def step(self, action):
        return self.sign, -abs(np.sum(action) - (self.sign[0] > 0)), True, False, {}


@pytest.mark.parametrize("space", [gym.spaces.Discrete(3), gym.spaces.Box(-1, 2, (1,))], ids=str)
def test_ppo_solves_a_contextual_bandit(space, tiny_for):
    settings = tiny_for("ppo") | {"worlds": 8, "batch_size": 64, "epochs": 4, "initial_std": 0.5}
    settings |= {"learning_rate": 0.01, "target_kl": 0, "averaging_rate": 0.2}
    run = rlrobot.train(lambda: Bandit(space), "ppo", steps=1280, set=settings)
    np.testing.assert_allclose(run.policy()(np.float32([[-1], [1]])).ravel(), [0, 1], atol=0.25)


def test_min_advantage_std_limits_the_amplification_of_advantages(make_algorithm, step_algorithm):
    deviations = []
    for min_advantage_std in (0, 5, 10):
        algorithm = make_algorithm("ppo", min_advantage_std=min_advantage_std)
        step_algorithm(algorithm, 4)
        rows = algorithm.rollout_buffer.get_rows()
        deviations.append(rows.advantage[rows.valid_mask > 0].std(correction=0).item())
    # In the first rollout the values count as zero, so the advantages are the value targets.
    assert deviations == pytest.approx([1, 1 / 5, 1 / 10], rel=1e-3)
