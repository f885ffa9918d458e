"""ResNet-18 and ResNet-50 with timm's layer names, and the pre-activation ResNet-18."""

from collections.abc import Iterator, Sequence

from .layers import Conv, Layers
from .onnx_builder import Value, Window

STEM = Conv("conv1", 3, 64, Window(7, stride=2, pad=3))
STEM_POOL = Window(3, stride=2, pad=1)
# With seeded weights, a branch adds this much to its shortcut, and a projection keeps the variance.
BRANCH_GAIN = 0.3
PROJECTION_GAIN = 0.75


def blocks(depths: Sequence[int], expansion: int) -> Iterator[tuple[str, int, int, int]]:
    """Each residual block's name, input channels, width and stride."""
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            yield f"layer{stage + 1}.{block}", channels, width, 2 if stage > 0 and block == 0 else 1
            channels = width * expansion


def stem(net: Layers, x: Value) -> Value:
    return net.builder.max_pool(net.builder.relu(net.conv_norm(x, STEM, "bn1", gain=0.6)), STEM_POOL)


def residual_block(net: Layers, x: Value, name: str, branch: Sequence[tuple[int, int, Window]], stride: int) -> Value:
    y = x
    for number, (inputs, outputs, window) in enumerate(branch, start=1):
        conv, norm = Conv(f"{name}.conv{number}", inputs, outputs, window), f"{name}.bn{number}"
        last = number == len(branch)
        y = net.conv_norm(y, conv, norm, gain=BRANCH_GAIN) if last else net.builder.relu(net.conv_norm(y, conv, norm))
    inputs, outputs = branch[0][0], branch[-1][1]
    if inputs != outputs:
        projection = Conv(f"{name}.downsample.0", inputs, outputs, Window(1, stride))
        x = net.conv_norm(x, projection, f"{name}.downsample.1", gain=PROJECTION_GAIN)
    return net.builder.relu(net.builder.add(y, x))


def resnet18(net: Layers, x: Value) -> Value:
    x = stem(net, x)
    for name, inputs, width, stride in blocks([2, 2, 2, 2], expansion=1):
        branch = [(inputs, width, Window(3, stride, pad=1)), (width, width, Window(3, pad=1))]
        x = residual_block(net, x, name, branch, stride)
    return net.classifier(x, "fc", 512)


def resnet50(net: Layers, x: Value) -> Value:
    x = stem(net, x)
    for name, inputs, width, stride in blocks([3, 4, 6, 3], expansion=4):
        branch = [(inputs, width, Window(1)), (width, width, Window(3, stride, pad=1)), (width, 4 * width, Window(1))]
        x = residual_block(net, x, name, branch, stride)
    return net.classifier(x, "fc", 2048)


def resnet18_v2(net: Layers, x: Value) -> Value:
    relu = net.builder.relu
    x = stem(net, net.norm(x, "bn0", 3))
    for name, inputs, width, stride in blocks([2, 2, 2, 2], expansion=1):
        activated = relu(net.norm(x, f"{name}.bn1", inputs))
        y = net.conv_norm(activated, Conv(f"{name}.conv1", inputs, width, Window(3, stride, pad=1)), f"{name}.bn2")
        y = net.conv(relu(y), Conv(f"{name}.conv2", width, width, Window(3, pad=1)), gain=BRANCH_GAIN)
        if inputs != width:
            x = net.conv(activated, Conv(f"{name}.downsample", inputs, width, Window(1, stride)), gain=PROJECTION_GAIN)
        x = net.builder.add(y, x)
    return net.classifier(relu(net.norm(x, "norm", 512)), "fc", 512)
