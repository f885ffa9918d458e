"""MobileNetV2 as torchvision defines it."""

from .layers import Conv, Layers
from .onnx_builder import Value, Window

# Output channels, number of blocks and the first block's stride, for the stages that expand sixfold.
STAGES = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
# No Relu follows a projection, so seeded weights must not make up for one.
PROJECTION_GAIN = 0.7
BRANCH_GAIN = 0.3


def depthwise(name: str, channels: int, stride: int) -> Conv:
    return Conv(f"{name}.conv_dw", channels, channels, Window(3, stride, pad=1), groups=channels)


def inverted_residual(net: Layers, x: Value, name: str, inputs: int, outputs: int, stride: int) -> Value:
    relu6, hidden, residual = net.builder.relu6, 6 * inputs, inputs == outputs
    y = relu6(net.conv_norm(x, Conv(f"{name}.conv_pw", inputs, hidden, Window(1)), f"{name}.bn1"))
    y = relu6(net.conv_norm(y, depthwise(name, hidden, stride), f"{name}.bn2"))
    projection = Conv(f"{name}.conv_pwl", hidden, outputs, Window(1))
    y = net.conv_norm(y, projection, f"{name}.bn3", gain=BRANCH_GAIN if residual else PROJECTION_GAIN)
    return net.builder.add(x, y) if residual else y


def mobilenet_v2(net: Layers, x: Value) -> Value:
    relu6 = net.builder.relu6
    x = relu6(net.conv_norm(x, Conv("conv_stem", 3, 32, Window(3, stride=2, pad=1)), "bn1"))
    x = relu6(net.conv_norm(x, depthwise("blocks.0.0", 32, 1), "blocks.0.0.bn1"))
    x = net.conv_norm(x, Conv("blocks.0.0.conv_pw", 32, 16, Window(1)), "blocks.0.0.bn2")
    channels = 16
    for stage, (outputs, depth, stride) in enumerate(STAGES, start=1):
        for block in range(depth):
            x = inverted_residual(net, x, f"blocks.{stage}.{block}", channels, outputs, stride if block == 0 else 1)
            channels = outputs
    x = relu6(net.conv_norm(x, Conv("conv_head", channels, 1280, Window(1)), "bn2"))
    return net.classifier(x, "classifier", 1280)
