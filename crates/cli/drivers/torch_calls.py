"""A model as calls of PyTorch's functions, with the layers that exporters take apart put together again."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.nn import functional


@dataclass(eq=False)
class Call:
    """A value that depends on the inputs. Any other is a tensor."""

    function: Callable[..., Any] | None
    """An input has none."""
    arguments: tuple[Any, ...]
    like: torch.Tensor
    """Has its shape and type, and no data."""
    shared: bool = False
    """Whether several nodes read it, so that folding it into one would compute it twice."""

    @property
    def shape(self) -> torch.Size:
        return self.like.shape


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Computes it now if it is a constant."""
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    if not any(isinstance(leaf, Call) for leaf in leaves):
        return function(*arguments)

    def hollow(x: Any) -> Any:
        return x.like if isinstance(x, Call) else x.to("meta") if torch.is_tensor(x) else x

    result = Call(function, arguments, function(*map_aggregate(arguments, hollow)))
    return next(filter(None, (layer(result) for layer in LAYERS)), result)


def attend(query: Any, key: Any, value: Any, mask: Any, scale: float) -> Any:
    return functional.scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale)


def _operands(x: Any, function: Callable[..., Any]) -> tuple[Any, ...]:
    return x.arguments if isinstance(x, Call) and x.function is function else ()


def _number(x: Any) -> float | None:
    return float(x) if torch.is_tensor(x) and x.dim() == 0 else None


def _with_constant(x: Any, function: Callable[..., Any]) -> tuple[Any, Any]:
    """The operand of `function` that is no constant and the one that is, or two times None."""
    pair = _operands(x, function)
    orders = [pair, pair[::-1]] if function in (operator.add, operator.mul) else [pair]
    return next(((order[0], order[1]) for order in orders if order and torch.is_tensor(order[1])), (None, None))


def _without(x: Any, function: Callable[..., Any], number: float) -> Any:
    """What `x` applies `function` and `number` to, if it does."""
    inner, constant = _with_constant(x, function)
    return inner if math.isclose(_number(constant) or 0, number, rel_tol=1e-6) else None


def _convolution_and_norm(x: Call) -> Any:
    match _operands(x, functional.batch_norm):
        case (conv, mean, variance, scale, shift, _, _, epsilon) if _operands(conv, torch.conv2d) and not conv.shared:
            image, weight, bias, *geometry = conv.arguments
            if not any(isinstance(each, Call) for each in (weight, bias, mean, variance, scale, shift)):
                factor = scale / torch.sqrt(variance + epsilon)
                addend = shift + ((0 if bias is None else bias) - mean) * factor
                return call(torch.conv2d, image, weight * factor.reshape(-1, 1, 1, 1), addend, *geometry)
    return None


def _linear(x: Call) -> Any:
    product, bias = _with_constant(x, operator.add)
    rows, weight = _with_constant(product, torch.matmul)
    if rows and not product.shared and weight.dim() == 2 and bias.shape == weight.shape[1:]:
        return call(functional.linear, rows, weight.T, bias)
    return None


def _silu(x: Call) -> Any:
    match _operands(x, operator.mul):
        case (inner, gate) if any(each is inner for each in _operands(gate, torch.sigmoid)):
            return call(functional.silu, inner)
    return None


def _gelu(x: Call) -> Any:
    match _operands(_without(x, operator.mul, 0.5), operator.mul):
        case (inner, step):
            scaled = _operands(_without(step, operator.add, 1), torch.erf)
            if scaled and _without(scaled[0], operator.truediv, math.sqrt(2)) is inner:
                return call(functional.gelu, inner)
    return None


def _averaged(x: Any) -> Any:
    """What `x` is the mean of, along the last axis."""
    match _operands(x, torch.mean):
        case (inner, [axis], True) if axis in (-1, len(inner.shape) - 1):
            return inner
    return None


def _layer_norm(x: Call) -> Any:
    scaled, shift = _with_constant(x, operator.add)
    normal, scale = _with_constant(scaled, operator.mul)
    match _operands(normal, operator.truediv):
        case (centred, deviation) if (root := _operands(deviation, torch.sqrt)) and _operands(centred, operator.sub):
            inner, mean = centred.arguments
            variance, epsilon = _with_constant(root[0], operator.add)
            is_norm = _averaged(mean) is inner and _without(_averaged(variance), operator.pow, 2) is centred
            if is_norm and _number(epsilon) is not None and scale.shape == shift.shape == inner.shape[-1:]:
                return call(functional.layer_norm, inner, list(scale.shape), scale, shift, _number(epsilon))
    return None


def _unscaled(x: Any) -> tuple[Any, float]:
    for function, power in ((operator.mul, 1), (operator.truediv, -1)):
        inner, constant = _with_constant(x, function)
        if factor := _number(constant):
            return inner, factor**power
    return x, 1.0


def _attention(x: Call) -> Any:
    if len(x.shape) != 4 or not (product := _operands(x, torch.matmul)):
        return None
    shares, value = product
    # Exporters put zeros in a row that is wholly masked, as the fused function does.
    match _operands(shares, torch.where):
        case (test, zero, kept) if _number(zero) == 0 and any(each is kept for each in _operands(test, torch.isnan)):
            shares = kept
    match _operands(shares, torch.softmax):
        case (scores, -1 | 3):
            scores, mask = _operands(scores, operator.add) or (scores, None)
            scores, scale = _unscaled(scores)
            if (pair := _operands(scores, torch.matmul)) and scores.shape == shares.shape:
                (query, query_scale), (key, key_scale) = map(_unscaled, pair)
                mask = None if torch.is_tensor(mask) and not mask.any() else mask
                return call(
                    attend, query, call(torch.transpose, key, -1, -2), value, mask, scale * query_scale * key_scale
                )
    return None


LAYERS = (_convolution_and_norm, _linear, _silu, _gelu, _layer_norm, _attention)


def with_cudnn_relu(x: Call) -> Call:
    """cuDNN runs a convolution, a residual add and a Relu as one kernel."""
    for inner in _operands(x, torch.relu):
        terms = _operands(inner, operator.add) if not inner.shared else ()
        for conv, shortcut in [terms, terms[::-1]] if terms else [(inner, None)]:
            if _operands(conv, torch.conv2d) and not conv.shared:
                image, weight, *rest = conv.arguments
                if shortcut is None:
                    return Call(torch.cudnn_convolution_relu, conv.arguments, x.like)
                if shortcut.shape == conv.shape:
                    return Call(torch.cudnn_convolution_add_relu, (image, weight, shortcut, 1, *rest), x.like)
    return x
