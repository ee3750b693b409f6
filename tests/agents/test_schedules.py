import pytest

from rlrobot.core.schedule import Schedule


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Schedule(1, 0.2, 100), {0: 1, 25: 0.8, 100: 0.2, 900: 0.2}),
        (Schedule(-2, -1, 10), {0: -2, 5: -1.5, 11: -1}),
        (Schedule(0.8, 0, 100, "inverse"), {0: 0.8, 50: 0.8, 100: 0.8, 400: 0.2}),
        (Schedule(6, 0, 100, "inverse_sqrt"), {0: 6, 300: 3, 800: 2}),
        (Schedule(0.9, 1, 100, "inverse_sqrt", maximum=0.96), {300: 0.95, 9900: 0.96}),
        *[(Schedule(3, 0, 0, shape), {0: 3, 10**9: 3}) for shape in ("linear", "inverse_sqrt")],
    ],
)
def test_a_schedule_matches_computed_values(schedule, expected):
    assert {steps: schedule.get_value(steps) for steps in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("agent", "vector_steps"), [("sac", 5), ("ppo", 4)])
def test_an_update_uses_the_scheduled_learning_rate(
    agent, vector_steps, make_algorithm, step_algorithm
):
    algorithm = make_algorithm(agent, learning_rate=0.003, cooling_steps=4)
    step_algorithm(algorithm, vector_steps)  # the last update follows 32 environment steps
    assert algorithm.get_metrics()["learning_rate"] == pytest.approx(0.003 / (1 + 32 / 4) ** 0.5)
