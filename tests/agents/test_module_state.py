"""Checkpoint keys are explicit, and do not follow attribute names."""

import numpy as np
import pytest
import torch

from rlrobot.agents.module_state import StatefulModule, collect_tensors, load_arrays, to_arrays


def rename_attributes(module):
    """Rename every member, as an edit of the class and of its `get_named_state` would."""
    named_state = module.get_named_state()
    module.get_named_state = lambda: named_state
    for members in (module._parameters, module._buffers, module._modules):
        for name in list(members):
            members[f"renamed_{name}"] = members.pop(name)
    non_persistent = module._non_persistent_buffers_set
    module._non_persistent_buffers_set = {f"renamed_{name}" for name in non_persistent}


@pytest.mark.parametrize(
    ("agent", "overrides"),
    [("sac", {"damp_jitter": True}), ("td3", {}), ("ddpg", {}), ("dqn", {}), ("ppo", {})],
)
def test_renaming_attributes_does_not_change_the_keys(agent, overrides, make_algorithm):
    named_state = make_algorithm(agent, **overrides).get_named_state()
    expected = to_arrays(collect_tensors(named_state))
    roots = [member for member in named_state.values() if isinstance(member, torch.nn.Module)]
    for module in list(torch.nn.ModuleList(roots).modules()):
        if isinstance(module, StatefulModule):
            rename_attributes(module)
    assert all(name.startswith("renamed_") for name in named_state["model"].state_dict())
    np.testing.assert_equal(to_arrays(collect_tensors(named_state)), expected)


def test_members_that_a_subclass_adds_are_saved_and_restored(make_algorithm):
    source, target = make_algorithm("td3"), make_algorithm("td3")
    for algorithm, value in ((source, 3.0), (target, 0.0)):
        algorithm.model.count = torch.nn.Buffer(torch.tensor(value))
        algorithm.model.head = torch.nn.Sequential(torch.nn.Linear(2, 1))
    target.load_state_dict(source.state_dict())
    assert target.model.count == 3
    assert torch.equal(target.model.head[0].weight, source.model.head[0].weight)


@pytest.mark.parametrize(
    ("state", "message"),
    [({}, "actor/weight is missing"), ({"weight": np.ones(1)}, r"actor/weight has shape \(1,\)")],
)
def test_a_missing_or_misshapen_array_is_named(state, message):
    with pytest.raises(ValueError, match=message):
        load_arrays({"actor": {"weight": torch.zeros(3)}}, {"actor": state})
