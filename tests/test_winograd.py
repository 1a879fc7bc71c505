import pytest
import torch
from torch import nn

from ssdcli.models import slow_layers
from ssdcli.models.ops.winograd import winograd_conv2d


def with_gradients(output, inputs):
    slope = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output, *torch.autograd.grad(output, inputs, slope)


@pytest.mark.parametrize("dilation", [1, 2, 6])
@pytest.mark.parametrize("size", [(1, 1), (4, 8), (19, 19), (7, 30)])
def test_it_gives_torchs_convolution_and_its_gradients(size, dilation):
    torch.manual_seed(0)
    layer = nn.Conv2d(5, 7, 3, padding=dilation, dilation=dilation)
    x = torch.randn(3, 5, *size, requires_grad=True)
    inputs = x, layer.weight, layer.bias
    ours = with_gradients(winograd_conv2d(*inputs, dilation), inputs)
    for own, expected in zip(ours, with_gradients(layer(x), inputs), strict=True):
        torch.testing.assert_close(own, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize(
    ("options", "side", "is_used"),
    [
        ({"padding": 1}, 30, True),
        ({"padding": 2, "dilation": 2, "bias": False}, 30, True),
        ({"padding": 1}, 10, False),
        ({"padding": 0}, 30, False),
        ({"padding": 1, "stride": 2}, 30, False),
    ],
)
def test_training_uses_it_for_the_layers_that_it_suits(options, side, is_used, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(slow_layers, "winograd_conv2d", lambda *x: calls.append(x) or winograd_conv2d(*x))
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Conv2d(128, 128, 3, **options)), torch.randn(1, 128, side, side)
    expected = model(x)
    slow_layers.replace_slow_layers(model, "float32")
    torch.testing.assert_close(model(x), expected, rtol=0, atol=1e-4)
    with torch.no_grad():  # so validation gives what the saved weights will
        assert torch.equal(model(x), expected)
    assert len(calls) == is_used
