"""YOLOv6-N's layers as deployed, with each RepVGG block merged into one 3x3 convolution."""

from .layers import Conv, Layers
from .onnx_builder import Value, Window

CLASSES = 80
# Output channels, and the blocks after the strided one, for each stage of the backbone.
STAGES = [(32, 2), (64, 4), (128, 6), (256, 2)]
NECK_DEPTH = 4


def unit(net: Layers, x: Value, name: str, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Value:
    return net.builder.relu(net.conv(x, Conv(name, inputs, outputs, Window(size, stride, size // 2)), bias=True))


def block(net: Layers, x: Value, name: str, inputs: int, outputs: int, depth: int) -> Value:
    for index in range(depth):
        x = unit(net, x, f"{name}.{index}", outputs if index else inputs, outputs)
    return x


def pyramid_pool(net: Layers, x: Value, channels: int) -> Value:
    levels = [unit(net, x, "sppf.cv1", channels, channels // 2, size=1)]
    for _ in range(3):
        levels.append(net.builder.max_pool(levels[-1], Window(5, pad=2)))
    return unit(net, net.builder.concat(levels, 1), "sppf.cv2", 2 * channels, channels, size=1)


def head(net: Layers, x: Value, name: str, channels: int) -> Value:
    """Each position's four distances to the sides of its box and its class scores, as `[batch, 84, positions]`."""
    builder = net.builder

    def conv(x: Value, part: str, outputs: int, size: int) -> Value:
        return net.conv(x, Conv(f"{name}.{part}", channels, outputs, Window(size, pad=size // 2)), bias=True)

    x = builder.silu(conv(x, "stem", channels, 1))
    box = conv(builder.silu(conv(x, "reg_conv", channels, 3)), "reg_pred", 4, 1)
    scores = builder.sigmoid(conv(builder.silu(conv(x, "cls_conv", channels, 3)), "cls_pred", CLASSES, 1))
    return builder.reshape(builder.concat([box, scores], 1), [0, 0, -1])


def yolov6n(net: Layers, x: Value) -> Value:
    concat = net.builder.concat
    x, channels, features = unit(net, x, "stem", 3, 16, stride=2), 16, []
    for stage, (outputs, depth) in enumerate(STAGES):
        x = unit(net, x, f"stage{stage}.down", channels, outputs, stride=2)
        x, channels = block(net, x, f"stage{stage}", outputs, outputs, depth), outputs
        features.append(x)

    coarse = unit(net, pyramid_pool(net, x, 256), "neck.reduce0", 256, 64, size=1)
    x = block(net, concat([net.upsample(coarse, "neck.up0", 64), features[2]], 1), "neck.p4", 192, 64, NECK_DEPTH)
    middle = unit(net, x, "neck.reduce1", 64, 32, size=1)
    x = block(net, concat([net.upsample(middle, "neck.up1", 32), features[1]], 1), "neck.p3", 96, 32, NECK_DEPTH)
    heads = [head(net, x, "head0", 32)]
    for level, (lateral, channels) in enumerate([(middle, 32), (coarse, 64)], start=1):
        x = concat([unit(net, x, f"neck.down{level}", channels, channels, stride=2), lateral], 1)
        x = block(net, x, f"neck.n{level}", 2 * channels, 2 * channels, NECK_DEPTH)
        heads.append(head(net, x, f"head{level}", 2 * channels))
    return net.builder.transpose(concat(heads, 2), [0, 2, 1])
