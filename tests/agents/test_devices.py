import torch

from rlrobot.agents import devices


def test_onednn_matmuls_keep_float32_precision_and_restore_the_flags():
    left, right = torch.randn(2, 2, 256, 256, generator=torch.Generator().manual_seed(0))
    exact = left.double() @ right.double()
    with devices.use_onednn_float32():
        products = left @ right, (left[0] @ right[0], left[1] @ right[1])
    # In bfloat16 the error would be about 0.1.
    assert (products[0] - exact).abs().max() < 1e-3
    assert (torch.stack(products[1]) - exact).abs().max() < 1e-3
    assert torch.get_float32_matmul_precision() == "highest"
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"
