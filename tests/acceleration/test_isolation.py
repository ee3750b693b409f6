"""Only rlrobot.acceleration may break when torch changes its private API."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
# Private members of modules, tensors and operators, which are not reached through `torch.`.
PRIVATE_MEMBERS = {"_parameters", "_buffers", "_modules", "_version", "_base", "_schema", "_apply"}


def is_private(dotted_name):
    parts = dotted_name.split(".")
    has_underscore = any(part.startswith("_") and not part.endswith("__") for part in parts[1:])
    return parts[0] == "torch" and (has_underscore or parts[1:2] in (["fx"], ["ops"]))


def find_private_uses(source):
    nodes, imports = list(ast.walk(ast.parse(source))), {}
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
            names |= {prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            root, _, rest = re.match(r"[\w.]*", ast.unparse(node))[0].partition(".")
            names.add(f"{imports.get(root, root)}.{rest}")
            if node.attr in PRIVATE_MEMBERS and "torch" in " ".join(imports.values()):
                names.add(f"torch.{node.attr}")
    return sorted(filter(is_private, names))


@pytest.mark.parametrize(
    "source",
    [
        "import torch; torch._foreach_add_(a, b)",
        "import torch._dynamo",
        "import torch as th; th._C.x",
        "from torch.utils._pytree import tree_map",
        "from torch import _inductor",
        "from torch import nn; nn.functional._pad",
        "from torch import nn; module._buffers",
    ],
)
def test_the_check_finds_private_uses(source):
    assert find_private_uses(source)


def test_no_other_package_uses_the_private_api_of_torch():
    paths = [*(ROOT / "rlrobot").rglob("*.py"), *(ROOT / "envs").rglob("*.py")]
    packages = {path.parent.name for path in paths if find_private_uses(path.read_bytes())}
    assert packages == {"acceleration"}
