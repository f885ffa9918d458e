"""AlexNet as torchvision defines it."""

from .layers import Conv, Layers
from .onnx_builder import Value, Window

# Each convolution, and whether a max pool follows it.
FEATURES = [
    (Conv("features.0", 3, 64, Window(11, stride=4, pad=2)), True),
    (Conv("features.3", 64, 192, Window(5, pad=2)), True),
    (Conv("features.6", 192, 384, Window(3, pad=1)), False),
    (Conv("features.8", 384, 256, Window(3, pad=1)), False),
    (Conv("features.10", 256, 256, Window(3, pad=1)), True),
]


def alexnet(net: Layers, x: Value) -> Value:
    builder = net.builder
    for conv, pooled in FEATURES:
        x = builder.relu(net.conv(x, conv, bias=True, gain=0.7 if pooled else 1.0))
        if pooled:
            x = builder.max_pool(x, Window(3, stride=2))
    # The adaptive pool to 6x6 meets a 6x6 image, and is exported as a pool of one element.
    x = builder.flatten(builder.average_pool(x, Window(1)))
    x = builder.relu(net.linear(x, "classifier.1", 256 * 6 * 6, 4096))
    x = builder.relu(net.linear(x, "classifier.4", 4096, 4096))
    return net.linear(x, "classifier.6", 4096, 1000)
