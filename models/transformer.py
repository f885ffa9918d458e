"""The BERT encoder of MiniLM, and the vision transformer."""

from dataclasses import dataclass

from .layers import Conv, Layers
from .onnx_builder import Value, Window

POSITIONS = 512
PATCH = 16


@dataclass(frozen=True)
class Encoder:
    layers: int
    heads: int
    head_size: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def attention(self, net: Layers, x: Value, name: str, mask: Value | None) -> Value:
        builder = net.builder

        def split(part: str) -> Value:
            projected = net.dense(x, f"{name}.{part}", self.width, self.width)
            return builder.reshape(projected, [0, 0, self.heads, self.head_size])

        mixed = builder.attention(split("query"), split("key"), split("value"), mask, self.head_size)
        return net.dense(builder.reshape(mixed, [0, 0, self.width]), f"{name}.output", self.width, self.width, gain=0.3)

    def feed_forward(self, net: Layers, x: Value, name: str) -> Value:
        x = net.builder.gelu(net.dense(x, f"{name}.intermediate", self.width, 4 * self.width))
        return net.dense(x, f"{name}.output", 4 * self.width, self.width, gain=0.5)

    def bert(self, net: Layers, ids: Value, attention_mask: Value, segments: Value, *, vocabulary: int) -> Value:
        """Normalises after each residual add."""
        builder, width = net.builder, self.width
        mask = builder.additive_mask(attention_mask)
        words = builder.embedding("words", ids, net.table("words", vocabulary, width))
        x = builder.add(words, builder.embedding("segments", segments, net.table("segments", 2, width)))
        x = builder.add(x, builder.leading_rows("positions", ids, net.table("positions", POSITIONS, width)))
        x = net.layer_norm(x, "embeddings.norm", width)
        for name in (f"layer.{layer}" for layer in range(self.layers)):
            x = net.layer_norm(
                builder.add(self.attention(net, x, f"{name}.attention", mask), x), f"{name}.norm1", width
            )
            x = net.layer_norm(builder.add(self.feed_forward(net, x, name), x), f"{name}.norm2", width)
        return x

    def vit(self, net: Layers, image: Value, *, side: int) -> Value:
        """Normalises before each branch."""
        builder, width = net.builder, self.width
        x = net.conv(image, Conv("patches", 3, width, Window(PATCH, stride=PATCH)), bias=True, gain=0.7)
        x = builder.transpose(builder.reshape(x, [0, 0, -1]), [0, 2, 1])
        x = builder.prepend_row("class_token", x, net.table("class_token", 1, width))
        x = builder.add(x, builder.constant("positions", net.table("positions", (side // PATCH) ** 2 + 1, width)))
        for name in (f"layer.{layer}" for layer in range(self.layers)):
            x = builder.add(
                self.attention(net, net.layer_norm(x, f"{name}.norm1", width), f"{name}.attention", None), x
            )
            x = builder.add(self.feed_forward(net, net.layer_norm(x, f"{name}.norm2", width), name), x)
        return net.linear(builder.first_row(net.layer_norm(x, "norm", width)), "classifier", width, 1000)
