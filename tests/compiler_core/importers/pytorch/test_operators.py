"""Operators against eager PyTorch. A family is one program, whose outputs are named by line."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.helpers.torch_models import (
    OPEN,
    Function,
    assert_like_eager,
    compile_on,
    export,
    randn,
)


def inputs(batch=2, height=9, width=12, seed=0):
    """x and y are images, rows is [batch, width], and ids has its shape and is below 4."""
    x, y = (randn(batch, 4, height, width, seed=seed + n) for n in (0, 1))
    return (
        x,
        y,
        randn(batch, width, seed=seed),
        (randn(batch, width, seed=seed + 2) * 99).long() % 4,
    )


def layers():
    torch.manual_seed(0)
    return {
        "kernel": randn(6, 2, 3, 3),
        "back": randn(4, 3, 3, 2),
        "taps": randn(5, 4, 3),
        "cube": randn(3, 1, 2, 3, 3),
        "table": randn(7, 4),
        "gain": randn(4).abs() + 0.5,
        "bias": randn(4, seed=1),
        "lstm": nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True),
        "gru": nn.GRU(4, 4, bias=False),
        "rnn": nn.RNN(4, 3, 2, nonlinearity="relu"),
        "cell": nn.LSTMCell(4, 3),
        "encoder": nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        "attend": nn.MultiheadAttention(4, 2),
    }


def tokens(t):
    return t.x.flatten(2).mT


def written(x, write):
    copy = x.clone()
    write(copy)
    return copy


def assigned(x, place, value):
    return written(x, lambda copy: copy.__setitem__(place, value))


ARITHMETIC = [
    lambda t: torch.add(t.x, t.y, alpha=2) - torch.rsub(t.y, 3, alpha=0.5) * t.x / (t.y.abs() + 1),
    lambda t: (
        t.ids + 0.5,
        t.ids / 3,
        t.ids * t.rows,
        t.ids.int() + t.ids,
        (t.ids > 1) + (t.ids > 2),
    ),
    lambda t: (
        (t.ids - 2) // 3,
        (t.ids - 2) % 3,
        torch.fmod(t.ids - 2, 2),
        t.rows % 0.7,
        t.rows // 0.7,
    ),
    lambda t: (
        torch.div(t.ids - 3, 2, rounding_mode="trunc"),
        t.rows.div(0.3, rounding_mode="trunc"),
    ),
    lambda t: (
        t.x**2,
        t.x**3,
        2**t.x,
        t.x.abs() ** 0.5,
        t.x.abs() ** -0.5,
        t.x.abs() ** t.y,
        t.ids**2,
    ),
    lambda t: (t.x.sin(), t.x.cos(), t.x.atan(), t.x.sinh(), t.x.asinh(), t.x.erf(), t.x.erfc()),
    lambda t: (
        t.x.exp(),
        t.x.expm1(),
        t.x.exp2(),
        t.x.abs().log2(),
        t.x.abs().log1p(),
        t.ids.sqrt(),
    ),
    lambda t: (t.x.floor(), t.x.ceil(), t.x.round(), t.x.trunc(), t.x.sign(), -t.ids, t.x.square()),
    lambda t: (t.x.clamp(-0.5, 0.2), t.x.clamp(min=t.y), t.ids.clamp(max=1.5), t.x.clamp_min(0)),
    lambda t: (torch.max(t.x, t.y), torch.minimum(t.x, t.y), torch.atan2(t.x, t.y)),
    lambda t: (t.ids > 1.5, t.ids == 2, t.ids.int() <= t.ids - 1, t.x != t.y, (t.ids > 1) == 0),
    lambda t: ((t.x > 0) & (t.y > 0), (t.x > 0) | (t.y > 0), (t.x > 0) ^ (t.y > 0), ~(t.x > 0)),
    lambda t: (t.ids.logical_and(t.rows), t.ids.logical_not(), t.ids.int() & 2, ~t.ids, t.ids << 2),
    lambda t: (t.ids & 2, t.ids | 1, t.ids ^ t.ids.flip(1), (t.ids - 2) >> 1),
    lambda t: (
        torch.where(t.x > 0, t.y, 0),
        torch.where(t.ids > 1, 1, 0.5),
        t.x.masked_fill(t.y > 0, 2),
    ),
    lambda t: (t.x.addcmul(t.y, t.x, value=2), t.x.addcdiv(t.y, t.x.abs() + 1), t.x.lerp(t.y, 0.3)),
    lambda t: ((t.x * 9).long(), t.ids.bool(), t.ids.type_as(t.x), t.x.double().sin().float()),
    lambda t: ((t.rows / t.ids).isinf(), (t.ids / t.ids).isnan(), (t.rows / t.ids).isfinite()),
]
ACTIVATIONS = [
    lambda t: (
        F.relu(t.x),
        F.relu6(t.x * 5),
        F.hardtanh(t.x),
        F.leaky_relu(t.x, 0.2),
        F.rrelu(t.x),
    ),
    lambda t: (F.gelu(t.x), F.gelu(t.x, approximate="tanh"), F.silu(t.x), F.mish(t.x), t.x.tanh()),
    lambda t: (F.hardswish(t.x * 3), F.hardsigmoid(t.x * 3), F.logsigmoid(t.x), F.glu(t.x, 1)),
    lambda t: (
        F.elu(t.x, 0.7),
        F.selu(t.x),
        F.celu(t.x, 2),
        F.softplus(t.x, 2, 1),
        F.softplus(t.x),
    ),
    lambda t: (
        F.prelu(t.x, t.m.gain),
        F.prelu(t.x, t.m.gain[:1]),
        t.x.softmax(1),
        t.x.log_softmax(-2),
    ),
]
SHAPES = [
    lambda t: (
        t.x.view(t.x.shape[0], -1),
        t.x.flatten(1, 2),
        t.x.unflatten(1, (2, -1)),
        t.x.ravel(),
    ),
    lambda t: (
        t.x.permute(0, 2, -1, 1),
        t.x.transpose(1, -1),
        t.rows.t(),
        t.rows.T,
        t.x.movedim(1, 3),
    ),
    lambda t: (t.rows[:, None, :, None].squeeze(), t.rows[None].squeeze(1), t.rows.view_as(t.ids)),
    lambda t: (t.rows[:, None].expand(2, -1, 3, -1), t.rows[:, None, None].expand_as(t.x)),
    lambda t: (t.rows.repeat(2, 1, 3), t.x.repeat_interleave(2, 1), t.rows.repeat_interleave(2)),
    lambda t: (
        torch.cat([t.rows, t.ids, torch.empty(0)], 1),
        torch.stack([t.x, t.y], -1),
        t.x.flip(1, 3),
    ),
    lambda t: torch.meshgrid(t.rows[0], t.rows[:, 0], t.m.gain, indexing="xy"),
    lambda t: (F.pixel_shuffle(t.x, 2), F.pixel_unshuffle(F.pixel_shuffle(t.x, 2), 2)),
    lambda t: [F.pad(t.x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")],
    lambda t: (F.pad(t.x, (1, -2, 0, 1), value=3), t.x.tril(1), t.x.triu(-1), F.one_hot(t.ids, 5)),
    lambda t: (t.rows.new_ones(t.x.shape), torch.full_like(t.ids, 3), torch.zeros_like(t.x) + t.y),
    lambda t: (
        torch.arange(2, t.x.shape[3]),
        torch.arange(t.x.shape[2], 0, -2),
        torch.arange(0, t.x.shape[3], 0.5),
    ),
    lambda t: torch.linspace(-1, 1, 4)[:, None, None] * t.rows / t.x.shape[2] * t.x.numel(),
]
SLICES = [
    lambda t: (
        t.x[:, 1:],
        t.x[..., 1:-1],
        t.x[..., ::3],
        t.x[..., -3:],
        t.x[:, :, 2:99],
        t.x[:, :, :1],
    ),
    lambda t: (t.x[0], t.x[:, -1, :, -2], t.x.narrow(3, -4, 2), t.x[..., : t.x.shape[2] // 2]),
    lambda t: (t.x.unbind(1), t.x.split(3, 1), t.x.split([1, 3], 1), t.x.chunk(3, 1)),
    lambda t: (
        t.x.roll((1, -2), (2, 3)),
        t.rows.roll(3),
        t.x.unfold(3, 3, 2),
        t.x.diagonal(1, 3, 2),
    ),
    lambda t: (
        F.embedding(t.ids, t.m.table),
        t.x.index_select(1, t.ids[0]),
        t.rows.gather(1, t.ids),
    ),
    lambda t: t.x.gather(1, (t.y > 0).long()[:, :2, 1:]),
    lambda t: t.x.gather(2, t.ids[:, None, :3, None].expand(-1, 4, -1, t.x.shape[3])),
    lambda t: tokens(t).gather(1, t.ids[..., None].repeat(1, 1, 4)),
    lambda t: (t.x[:, t.ids - 2], t.x[:, t.ids, t.ids - 1], t.x[:, t.ids[0], :, t.ids[0] - 3]),
    lambda t: (
        t.x[:, t.ids[0, :, None], t.ids[1]],
        t.rows[torch.arange(t.x.shape[0]), t.ids[:, 0]],
    ),
    lambda t: (t.x[t.y > 0], t.x.masked_select(t.y > 1), t.ids.nonzero(), torch.where(t.ids > 1)),
    lambda t: (t.rows.scatter(1, t.ids, 7.0), t.rows.scatter_add(1, t.ids, t.rows * 2)),
    lambda t: [
        t.rows.scatter_reduce(1, t.ids, -t.rows, how, include_self=False)
        for how in ("amax", "mean")
    ],
    lambda t: (t.x.index_add(3, t.ids[0], t.y, alpha=2), t.x.masked_scatter(t.y > 0, t.y)),
    lambda t: t.x.index_copy(2, torch.arange(3) + t.ids[0, 0], t.y[:, :, :3]),
    lambda t: torch.bucketize(t.x, t.m.gain.sort()[0] - 1, right=True),
]
WRITES = [
    lambda t: (
        assigned(t.x, (..., slice(1, 4)), t.y[..., :3]),
        assigned(t.x, (slice(None), -1), 5),
    ),
    lambda t: (assigned(t.x, (..., slice(None, None, 2)), 0), assigned(t.x, t.y > 0, -1)),
    lambda t: assigned(
        t.x, (slice(None), torch.tensor([3, 0]), torch.tensor([-1, 2])), t.rows[:, None]
    ),
    lambda t: t.rows.index_put((t.ids[0] % 2, t.ids[1]), t.rows[0], accumulate=True),
    lambda t: written(t.x, lambda z: z.permute(0, 2, 3, 1)[0].mul_(t.m.gain).relu_()),
    lambda t: written(t.x, lambda z: z.flatten(2).mT[:, 1:].add_(1)),
    lambda t: written(t.x, lambda z: z.mT.flatten(2).zero_()),  # That is a copy.
    lambda t: written(t.x, lambda z: (z.chunk(2, 1)[1].neg_(), z.diagonal(0, 1, 2).fill_(2))),
    lambda t: written(t.x, lambda z: (z.contiguous().sin_(), z.float().add_(1), z.long().zero_())),
    lambda t: written(t.x, lambda z: z.detach().masked_fill_(t.y > 0, 3)),
    lambda t: (lambda z: (z[:, 0], z.add_(t.y) * 2, z.mul_(3))[:2])(t.x.clone()),
    lambda t: written(t.x, lambda z: torch.add(t.x, t.y, out=z)),
    lambda t: (
        t.x.clone().unsqueeze_(0).transpose_(1, 2).clamp_(min=0),
        (t.x > 0).__iand__(t.y > 0),
    ),
]
REDUCTIONS = [
    lambda t: (*t.x.round().cummax(1), *t.x.long().cummin(1), t.ids.float().histc(4, 0, 3)),
    lambda t: (
        t.x.histc(5, -1, 1.5),
        torch.searchsorted(t.rows.sort()[0], t.ids * 0.5, side="right"),
    ),
    lambda t: (t.x.sum(), t.x.sum((1, -1), True), t.x.mean(2), t.rows.prod(1), (t.ids > 1).sum(1)),
    lambda t: (t.x.amax((2, 3)), t.x.amin(1, True), t.x.max(), *t.x.max(1), *t.x.min(-1, True)),
    lambda t: (
        t.x.argmax(),
        t.x.argmin(2, True),
        t.rows.long().argmax(1),
        t.x.long().any(1),
        (t.x > -1).all(1),
    ),
    lambda t: (t.x.var(1), t.x.std((2, 3), correction=0), torch.var_mean(t.x, 3, keepdim=True)),
    lambda t: [t.x.norm(p, (1, 3)) for p in (0, 1, 2, 3, math.inf)],
    lambda t: (F.normalize(t.x), t.x.logsumexp(1), t.x.cumsum(2), t.ids.cumsum(1), t.x.cumprod(1)),
    lambda t: (
        *t.x.topk(2, 1),
        *t.x.topk(3, largest=False),
        *t.x.sort(2),
        t.rows.argsort(descending=True),
    ),
]
PRODUCTS = [
    lambda t: (F.linear(tokens(t), t.m.table, t.m.table[:, 0]), t.x @ t.y.mT, tokens(t) @ t.m.gain),
    lambda t: (
        t.rows.mm(t.rows.T),
        t.x[0].bmm(t.y[0].mT),
        t.rows[0].dot(t.rows[1]),
        t.rows[0].outer(t.m.gain),
    ),
    lambda t: torch.addmm(t.m.bias, t.x[0, :, 0].T, t.m.table[:4], beta=2, alpha=3),
    lambda t: torch.baddbmm(t.x[0, ..., :1], t.x[0], t.y[0].mT, alpha=0.5),
    lambda t: (torch.einsum("bchw,bw->bhc", t.x, t.rows), torch.einsum("...ij, ...kj", t.x, t.y)),
    lambda t: F.scaled_dot_product_attention(t.x, t.y, t.x, is_causal=True),
    lambda t: F.scaled_dot_product_attention(
        t.x, t.y[:, :2], t.y[:, 2:], scale=0.3, enable_gqa=True
    ),
    lambda t: F.scaled_dot_product_attention(t.x, t.y, t.y, t.x @ t.y.mT > 3),  # Some rows whole.
    lambda t: F.scaled_dot_product_attention(t.x, t.y, t.y, t.x[..., :1].mT),
]
WINDOWS = [
    lambda t: F.conv2d(t.x, t.m.kernel, t.m.table[:6, 0], (2, 1), (1, 2), (1, 2), groups=2),
    lambda t: (
        F.conv2d(t.x, t.m.back.transpose(0, 1), padding="same"),
        F.conv2d(t.x[0, :2], t.m.kernel),
    ),
    lambda t: (
        F.conv1d(t.x[:, :, 0], t.m.taps, stride=2, padding=1),
        F.conv3d(t.x[:, None], t.m.cube),
    ),
    lambda t: F.conv_transpose2d(t.x, t.m.back, None, 2, 1, 1),
    lambda t: F.conv_transpose1d(t.x[:, :, 0], t.m.taps.transpose(0, 1), stride=3, groups=2),
    lambda t: (
        F.max_pool2d(t.x, 3, 2, 1),
        F.max_pool2d(t.x, 2, ceil_mode=True),
    ),
    lambda t: (
        F.avg_pool2d(t.x, 3, 2, 1),
        F.avg_pool2d(t.x, 3, 2, 1, True, False),
        F.avg_pool3d(t.x, 2),
    ),
    lambda t: (
        F.avg_pool2d(t.x, 2, ceil_mode=True, divisor_override=3),
        F.adaptive_max_pool2d(t.x, 2),
    ),
    lambda t: (F.adaptive_avg_pool2d(t.x, 1), F.adaptive_avg_pool2d(t.x, (2, 5))),
]
RESAMPLING = [
    lambda t: [F.interpolate(t.x, scale_factor=s) for s in (2, 3, 1.7, 0.6)],
    lambda t: [
        F.interpolate(t.x, (14, 7), mode=mode) for mode in ("nearest", "nearest-exact", "bicubic")
    ],
    lambda t: [
        F.interpolate(t.x, (13, 5), mode="bilinear", align_corners=a) for a in (False, True)
    ],
    lambda t: [F.interpolate(t.x, scale_factor=1.3, mode=mode) for mode in ("bilinear", "bicubic")],
    lambda t: F.interpolate(t.x[:, :, 0], scale_factor=2, mode="linear"),
    lambda t: F.interpolate(t.x[..., :4, :5], t.y.shape[2:], mode="bilinear"),
    lambda t: [
        F.grid_sample(t.x, t.y[:, :2].movedim(1, 3), padding_mode=p, align_corners=False)
        for p in ("zeros", "border")
    ],
]
NORMS = [
    lambda t: F.batch_norm(t.x, t.m.bias, t.m.gain, t.m.gain, t.m.bias),
    lambda t: (F.batch_norm(t.x, None, None, training=True), F.instance_norm(t.x, weight=t.m.gain)),
    lambda t: (
        F.layer_norm(tokens(t), [4], t.m.gain, t.m.bias),
        F.rms_norm(tokens(t), [4], t.m.gain),
    ),
    lambda t: (
        F.group_norm(t.x, 2, t.m.gain, t.m.bias),
        torch._weight_norm(t.x[0], t.y[0, :, :1, :1]),
    ),
]
LAYERS = [
    lambda t: t.m.encoder(tokens(t)),
    lambda t: t.m.attend(*[t.x[:, :, 0].movedim(2, 0)] * 3, key_padding_mask=t.ids > 2),
    lambda t: t.m.cell(t.x[:, :, 0, 0]),
]
COMPLEX = [
    lambda t: torch.view_as_real(
        torch.view_as_complex(t.x.movedim(1, 3)[..., :2].contiguous())
        * torch.polar(t.y[:, 0].abs(), t.y[:, 1])
    ),
    lambda t: (lambda z: ((z / (z.conj() + 3j)).real, z.abs(), z.angle(), z.exp().imag, z[0] * 2))(
        torch.complex(t.x, t.y)
    ),
]
# None of these has a lowering.
DECOMPOSED = [
    lambda t: (
        F.hardshrink(t.x),
        F.softshrink(t.x),
        F.threshold(t.x, 0.1, 2),
        t.x.sigmoid().logit(),
    ),
    lambda t: (torch.logaddexp(t.x, t.y), F.cosine_similarity(t.x, t.y), t.x.diff(), t.x.frac()),
    lambda t: (torch.hstack([t.x, t.y]), t.rows.tile(2), t.x.swapaxes(1, 2), t.x.rot90(1, (2, 3))),
    lambda t: (
        torch.tensordot(t.x, t.m.table.T, ([1], [0])),
        F.channel_shuffle(t.x, 2),
        *t.x.aminmax(dim=1),
    ),
    lambda t: (
        F.mse_loss(t.x, t.y),
        torch.cross(t.x[:, :3], t.y[:, :3], 1),
    ),
]
# PyTorch exports or decomposes these at fixed sizes only.
AT_FIXED_SIZES = [
    lambda t: (t.m.lstm(t.x[:, :, 0].mT), t.m.rnn(t.x[:, :, 0].mT)),
    lambda t: t.m.gru(t.x[:, :, 0].movedim(2, 0), t.y[None, :, :, 0, 0].contiguous()),
    lambda t: (F.max_pool2d(t.x, 2, return_indices=True), F.local_response_norm(t.x, 3)),
    lambda t: (F.max_pool1d(t.x[0], 2), t.rows.take_along_dim(t.ids, 1)),
    lambda t: (F.unfold(t.x, 2, stride=2), F.fold(F.unfold(t.x, 3), t.x.shape[2:], 3)),
    lambda t: [F.interpolate(t.x, (4, 5), mode=m, antialias=True) for m in ("bilinear", "bicubic")],
    lambda t: (t.x.as_strided((3, 4), (2, 5), 1), t.x.mT.as_strided((2, 2), (1, 3))),
    lambda t: (torch.fft.rfft(t.x, norm="ortho").abs(), torch.fft.irfft2(torch.fft.rfft2(t.x) * 2)),
    lambda t: (torch.fft.fft2(t.x).real, torch.fft.ifft(torch.complex(t.x, t.y), dim=2).imag),
    lambda t: torch.stft(t.rows, 6, 2, 4, t.m.gain, normalized=True, return_complex=True).abs(),
    lambda t: F.affine_grid(t.x[:, :2, 0, :3], [2, 1, 3, 4], align_corners=False),
    lambda t: (torch.fake_quantize_per_tensor_affine(t.x, 0.13, 3, 0, 15), t.rows.diag_embed()),
]  # fmt: skip

FAMILIES = {
    name.lower(): lines
    for name, lines in globals().items()
    if name.isupper() and type(lines) is list
}
OPEN_FAMILIES = [name for name in FAMILIES if name != "at_fixed_sizes"]


def module_of(lines):
    def every_line(module, x, y, rows, ids):
        given = SimpleNamespace(m=module, x=x, y=y, rows=rows, ids=ids)
        return {f"line_{line.__code__.co_firstlineno}": line(given) for line in lines}

    return Function(every_line, **layers())


def check(folder, lines, is_open=False, core_aten=False):
    module, example = module_of(lines), inputs()
    image, rows = {0: OPEN, 2: OPEN, 3: OPEN}, {0: OPEN, 1: OPEN}
    open_axes = [image, image, rows, rows] if is_open else None
    path = export(folder, module, *example, open_axes=open_axes, core_aten=core_aten)
    compiled = compile_on(path, *example)
    other = inputs(3, 11, 14, seed=5) if is_open else inputs(seed=5)
    assert_like_eager(compiled, module, *other)


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_at_fixed_sizes(tmp_path, family):
    check(tmp_path, FAMILIES[family])


@pytest.mark.slow
@pytest.mark.parametrize("family", OPEN_FAMILIES)
def test_operators_at_other_sizes_than_the_export_saw(tmp_path, family):
    check(tmp_path, FAMILIES[family], is_open=True)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_operators_in_core_aten(tmp_path, family):
    check(tmp_path, FAMILIES[family], core_aten=True)
