import copy
import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rlrobot.agents.adam import Adam
from rlrobot.agents.networks import MLP, make_frozen_copy, polyak_update
from rlrobot.agents.replay_buffer import Batch


def make_constant(network, outputs):
    """Make each member of a network give the same outputs for every input."""
    last = network.layers[-1]
    with torch.no_grad():
        last.weight.zero_()
        last.bias.copy_(torch.tensor(outputs).reshape(last.bias.shape))


def make_batch(action, reward, discount):
    state = torch.randn(len(reward), 7)
    return Batch(state, torch.tensor(action), torch.tensor(reward), torch.tensor(discount), state)


def test_adam_matches_torch():
    torch.manual_seed(0)
    network = MLP((3, 8, 2), 2, True, "relu")
    reference_network = copy.deepcopy(network)
    optimizer, reference = Adam(network), torch.optim.Adam(reference_network.parameters(), 0.01)
    for x in torch.randn(50, 16, 3):
        optimizer.minimise(network(x).square().mean(), torch.tensor(0.01))
        reference.zero_grad()
        reference_network(x).square().mean().backward()
        reference.step()
    torch.testing.assert_close(list(network.parameters()), list(reference_network.parameters()))


@pytest.mark.parametrize("factor", [math.nan, math.inf, 1e30])
def test_a_nonfinite_gradient_leaves_the_weights_finite(factor):
    network = MLP((3, 4, 1), 1, False, "relu")
    optimizer = Adam(network)
    optimizer.minimise(factor * network(torch.ones(1, 3)).sum(), torch.tensor(0.1))
    assert all(part.isfinite().all() for part in [*network.parameters(), *optimizer.buffers()])


def test_ensemble_members_are_independent_networks():
    torch.manual_seed(0)
    network, rows = MLP((3, 8, 5, 2), 3, False, "relu"), torch.randn(6, 3)
    for member, outputs in enumerate(network(rows)):
        x = rows
        for layer in network.layers:
            x = (expected := x @ layer.weight[member] + layer.bias[member]).relu()
        torch.testing.assert_close(outputs, expected)


def test_polyak_averaging():
    source = MLP((1, 1), 1, False, "relu")
    target = make_frozen_copy(source)
    make_constant(source, [10.0])
    make_constant(target, [2.0])
    polyak_update(target, source, torch.tensor(0.25))
    assert target(torch.ones(1, 1)).item() == 4


def test_sac_log_probability_matches_torch_distributions(make_algorithm):
    agent = make_algorithm("sac").model
    mean = [0.3, -1.0, 0.0, 2.0]
    make_constant(agent.actor, mean + [0.0] * 4)  # a log_std midway between -5 and 2
    action, log_probability = agent.sample_action(torch.randn(100, 7))
    squashed = TransformedDistribution(Normal(torch.tensor(mean), math.exp(-1.5)), TanhTransform())
    torch.testing.assert_close(log_probability, squashed.log_prob(action).sum(1), atol=1e-3, rtol=0)


def test_sac_target_is_the_minimum_critic_plus_the_entropy_bonus(make_algorithm):
    agent = make_algorithm("sac", initial_temperature=0.5).model
    make_constant(agent.target_critics, [7.0, 3.0])
    state = torch.randn(5, 7)
    torch.manual_seed(0)
    log_probability = agent.sample_action(state)[1]
    torch.manual_seed(0)
    torch.testing.assert_close(agent.target_value(state), 3 - 0.5 * log_probability)


@pytest.mark.parametrize(("target_entropy", "rises"), [(0.6, True), (-5, False)])
def test_sac_temperature_moves_toward_the_target_entropy(make_algorithm, target_entropy, rises):
    algorithm = make_algorithm("sac", target_entropy=target_entropy, initial_temperature=1)
    assert (algorithm.update_executor(3)["temperature"] > 1) == rises


def test_td3_critic_loss_matches_a_computed_value(make_algorithm):
    agent = make_algorithm("td3").model
    make_constant(agent.critics, [1.0, 2.0])
    make_constant(agent.target_critics, [10.0, 4.0])
    # The targets are 1 + 0.5 * 4 = 3 and, after a termination, 2.
    batch = make_batch([[0.0] * 4] * 2, [1.0, 2.0], [0.5, 0.0])
    loss = agent.compute_critic_loss(batch.state, batch.action, agent.targets(batch))
    assert loss.item() == pytest.approx((4 + 1 + 1 + 0) / 4)


@pytest.mark.parametrize(("wary_actor", "value"), [(False, 5), (True, 2)])
def test_td3_actor_maximizes_the_first_or_the_minimum_critic(make_algorithm, wary_actor, value):
    agent = make_algorithm("td3", wary_actor=wary_actor).model
    make_constant(agent.critics, [5.0, 2.0])
    assert agent.update_actor(torch.randn(3, 7))["value"].item() == value


def test_a_low_expectile_penalizes_overestimation_more(make_algorithm):
    agent = make_algorithm("td3", expectile=0.25).model
    make_constant(agent.critics, [1.0, 1.0])
    batch = make_batch([[0.0] * 4] * 2, [-1.0, 2.0], [0.0, 0.0])
    loss = agent.compute_critic_loss(batch.state, batch.action, agent.targets(batch))
    assert loss.item() == pytest.approx((1.5 * 2**2 + 0.5 * 1**2) / 2)


@pytest.mark.parametrize(
    ("late_discount", "steps", "discount", "rate"),
    [
        (0, 2400, 0.9, 0.5),
        (0.97, 2400, 0.95, 0.5),
        (0.97, 79_200, 0.97, 0.1),
        (0.5, 2400, 0.9, 0.5),
    ],
)
def test_the_discount_rises_as_the_learning_rate_decays(
    make_algorithm, late_discount, steps, discount, rate
):
    algorithm = make_algorithm("sac", discount=0.9, late_discount=late_discount, cooling_steps=800)
    algorithm.apply_schedules(steps)
    setting = algorithm.model.setting
    assert setting("discount").item() == pytest.approx(discount)
    assert setting("learning_rate").item() == pytest.approx(rate * 1e-3)


@pytest.mark.parametrize(("steps", "target"), [(0, -1.0), (1000, -0.8), (4000, -0.2), (9000, -0.2)])
def test_target_entropy_rises_linearly_to_its_final_value(make_algorithm, steps, target):
    algorithm = make_algorithm(
        "sac", target_entropy=-0.2, entropy_rise=0.8, entropy_rise_steps=4000
    )
    algorithm.apply_schedules(steps)
    assert algorithm.model.setting("target_entropy").item() == pytest.approx(target)


@pytest.mark.parametrize(
    ("calming_steps", "steps", "correlation", "rate"),
    [(1000, 0, 0.8, 0.2), (1000, 1000, 0.8, 0.2), (1000, 4000, 0.2, 0.05), (0, 4000, 0.8, 0.2)],
)
def test_noise_correlation_and_target_rate_decay(
    make_algorithm, calming_steps, steps, correlation, rate
):
    algorithm = make_algorithm(
        "sac", noise_correlation=0.8, target_rate=0.2, calming_steps=calming_steps
    )
    algorithm.apply_schedules(steps)
    setting = algorithm.model.setting
    assert setting("noise_correlation").item() == pytest.approx(correlation)
    assert setting("target_rate").item() == pytest.approx(rate)


@pytest.mark.parametrize(("name", "max_noise"), [("td3", 0.25), ("ddpg", 0)])
def test_only_td3_smooths_its_target_and_the_noise_is_clipped(make_algorithm, name, max_noise):
    overrides = {"smoothing_noise": 5, "smoothing_clip": 0.25} if name == "td3" else {}
    agent = make_algorithm(name, **overrides).model
    make_constant(agent.target_actor, [0.0] * 4)
    critic_inputs = []
    agent.target_critics.register_forward_pre_hook(
        lambda _, inputs: critic_inputs.append(inputs[0])
    )
    agent.target_value(torch.randn(100, 7))
    assert critic_inputs[0][:, 7:].abs().max() == max_noise


@pytest.mark.parametrize(("name", "critic_steps"), [("td3", 6), ("ddpg", 3)])
def test_only_td3_delays_its_actor(make_algorithm, name, critic_steps):
    algorithm = make_algorithm(name)
    algorithm.update_executor(3)
    agent = algorithm.model
    assert agent.actor_optimizer.bias_correction1.item() == pytest.approx(1 - 0.9**3)
    assert agent.critic_optimizer.bias_correction1.item() == pytest.approx(1 - 0.9**critic_steps)


def test_exploration_noise_has_unit_variance_and_the_configured_correlation(make_algorithm):
    agent = make_algorithm("td3", noise_correlation=0.8).model
    torch.manual_seed(0)
    noise = np.array([agent.sample_noise().flatten().tolist() for _ in range(2000)])
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert np.mean(noise[1:] * noise[:-1]) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("double", "loss"), [(False, 3.5), (True, 0.5)])
def test_dqn_target_matches_a_computed_value(make_algorithm, double, loss):
    agent = make_algorithm("dqn", double=double, dueling=False).model
    make_constant(agent.q_network, [1.0, 2.0, 0.0, 0.0, 0.0] * 4)  # prefers action 1 on each head
    make_constant(agent.target_network, [0.0, 2.0, 8.0, 0.0, 0.0] * 4)  # prefers action 2
    # Q is 1, and the target is 1 + 0.5 * 8, or 1 + 0.5 * 2. Huber's loss is the error less 0.5.
    metrics = agent.update(lambda _: make_batch([[0.0] * 4], [1.0], [0.5]))
    assert metrics["critic_loss"].item() == pytest.approx(loss)


def test_dueling_centers_the_advantages(make_algorithm):
    agent = make_algorithm("dqn").model
    make_constant(agent.q_network, [5.0, 0.0, 0.0, 0.0, 0.0] * 4 + [10.0])
    assert agent.compute_q_values(agent.q_network, torch.randn(1, 7))[0, 0].tolist() == [
        14,
        9,
        9,
        9,
        9,
    ]


def test_dqn_copies_its_target_at_the_interval(make_algorithm):
    algorithm = make_algorithm("dqn", target_rate=1, target_interval=3)
    agent, equal = algorithm.model, []
    for _ in range(6):
        algorithm.update_executor()
        equal.append(
            torch.allclose(agent.target_network.layers[0].weight, agent.q_network.layers[0].weight)
        )
    assert equal == [False, False, True] * 2


@pytest.mark.parametrize("name", ["sac", "td3", "dqn"])
def test_the_saved_network_computes_what_the_trained_one_does(make_algorithm, name):
    algorithm = make_algorithm(name, averaging_rate=1)
    algorithm.update_executor(2)
    rows = torch.randn(20, 7) * 30
    algorithm.observation_normalizer.update(torch.randn(50, 7) * 2 + 1)
    expected = algorithm.model.policy_network(algorithm.normalize_observation(rows)[:, :5])[
        0
    ].detach()
    outputs = algorithm.export_policy().network(rows[:, :5].numpy())
    np.testing.assert_allclose(outputs, expected[:, : outputs.shape[1]], atol=1e-5)
