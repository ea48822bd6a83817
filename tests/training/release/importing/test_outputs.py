"""Imported networks match reference implementations of the published ones.

Each `run_reference_*` function uses the checkpoint's own state-dict keys, and shares no code with moirekit.
"""

import math

import pytest
import torch
import torch.nn.functional as F

from moirekit.core.models.loader import load_model
from moirekit.training.release.converters.checkpoints import convert_checkpoint, import_checkpoint


class Weights:
    def __init__(self, tensors, prefix=""):
        self.tensors, self.prefix = tensors, prefix

    def __truediv__(self, name):
        return Weights(self.tensors, f"{self.prefix}{name}.")

    def __getitem__(self, name):
        return self.tensors[self.prefix + name]

    def __contains__(self, name):
        return self.prefix + name in self.tensors

    def conv(self, name, x, dilation=1, **options):
        weight = self[f"{name}.weight"]
        options.setdefault("padding", weight.shape[-1] // 2 * dilation)
        return F.conv2d(x, weight, self[f"{name}.bias"], dilation=dilation, **options)

    def linear(self, name, x):
        return F.linear(x, self[f"{name}.weight"].flatten(1), self[f"{name}.bias"])

    def dense(self, name, x, dilations, first):
        for number, dilation in enumerate(dilations, first):
            x = torch.cat([self.conv(name.format(number), x, dilation).relu(), x], 1)
        return x

    def layer_norm(self, name, x):
        return F.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"])

    def group_norm(self, name, x, eps):
        return F.group_norm(x, 32, self[f"{name}.weight"], self[f"{name}.bias"], eps)


def rescale(x, factor, mode="bilinear"):
    return F.interpolate(x, scale_factor=factor, mode=mode)


def run_reference_esdnet(w, x):
    def run_dense_block(w, x, dilations):
        return w.conv("conv_post.conv", w.dense("conv_layers.{}.conv.0", x, dilations, 0))

    def run_sam(w, x):
        blocks = {"basic_block": 1, "basic_block_2": 2, "basic_block_4": 4}
        ys = [rescale(run_dense_block(w / name, rescale(x, 1 / n), (1, 2, 3, 2, 1)), n) for name, n in blocks.items()]
        gate = w.conv("fusion.compress1", F.adaptive_avg_pool2d(torch.cat(ys, 1), 1)).relu()
        gate = w.conv("fusion.excitation", w.conv("fusion.compress2", gate).relu()).sigmoid()
        return x + sum((gate * torch.cat(ys, 1)).chunk(3, 1))

    def run_level(w, x):
        x = run_sam(w / "sam_blocks.0", x + run_dense_block(w / "rdb", x, (1, 2, 1)))
        return run_sam(w / "sam_blocks.1", x) if "sam_blocks.1.fusion.excitation.bias" in w else x

    e, d = w / "encoder", w / "decoder"
    y1 = run_level(e / "encoder_1", e.conv("conv_first.0", F.pixel_unshuffle(x, 2)).relu())
    y2 = run_level(e / "encoder_2", e.conv("encoder_1.down.0", y1, stride=2).relu())
    y3 = run_level(e / "encoder_3", e.conv("encoder_2.down.0", y2, stride=2).relu())
    z3 = run_level(d / "decoder_3", d.conv("preconv_3.conv.0", y3).relu())
    z2 = run_level(d / "decoder_2", d.conv("preconv_2.conv.0", torch.cat([y2, rescale(z3, 2)], 1)).relu())
    z1 = run_level(d / "decoder_1", d.conv("preconv_1.conv.0", torch.cat([y1, rescale(z2, 2)], 1)).relu())
    return [F.pixel_shuffle(d.conv(f"decoder_{n}.conv.conv", z), 2) for n, z in enumerate([z1, z2, z3], 1)]


def run_reference_mbcnn(w, x):
    wide, coarse = (1, 2, 3, 2, 1), (1, 2, 2, 2, 1)
    dct = torch.tensor(
        [
            [math.sqrt((2 if k else 1) / 8) * math.cos(math.pi * k * (2 * n + 1) / 16) for n in range(8)]
            for k in range(8)
        ]
    )

    def run_conv(n, x, stride=1):
        return w.conv(f"conv_func{n}.conv", x, stride=stride).relu()

    def run_bandpass(n, x, dilations=wide):
        b = w / f"pre_block{n}"
        matrix = (torch.diag(b["adaptive_implicit_trans1.it_weights.it_weights"].flatten()) @ dct.kron(dct)).relu()
        y = b.conv("conv1.conv", b.dense("conv_relu{}.conv", x, dilations, 1))
        return x + b["ScaleLayer1.kernel"] * b.conv("conv2.conv", torch.einsum("oi,bihw->bohw", matrix, y))

    def run_global_block(n, x):
        g = w / f"global_block{n}"
        gate = g.conv("conv_func1.conv", x, stride=2, padding=2).relu().mean((2, 3))
        gate = g.linear("dense3", g.linear("dense2", g.linear("dense1", gate).relu()).relu())
        return g.conv("conv_func3.conv", gate[..., None, None] * g.conv("conv_func2.conv", x).relu()).relu()

    def run_output_head(n, x, dilations=wide):
        local = w / f"pos_block{n}"
        x = local.conv("conv_func_last.conv", local.dense("conv_func{}.conv", x, dilations, 1)).relu()
        return F.pixel_shuffle(w.conv(f"conv{n}.conv", x), 2).sigmoid()

    t1 = run_bandpass(1, run_conv(1, F.pixel_unshuffle(x, 2)))
    t2 = run_bandpass(2, run_conv(2, t1, 2))
    o3 = run_output_head(1, run_global_block(1, run_bandpass(3, run_conv(3, t2, 2), coarse)), coarse)
    o2 = run_output_head(
        2, run_global_block(3, run_bandpass(4, run_global_block(2, run_conv(4, torch.cat([o3, t2], 1)))))
    )
    o1 = run_output_head(
        3, run_global_block(5, run_bandpass(5, run_global_block(4, run_conv(5, torch.cat([t1, o2], 1)))))
    )
    return [o1, o2, o3]


def run_reference_trn(w, image):
    def run_block(name, x):
        b, n = w / f"{name}.blocks.0", x.shape[-1] // 8
        x = x[0].permute(1, 2, 0)
        tokens = b.layer_norm("norm1", x).view(n, 8, n, 8, -1).transpose(1, 2).reshape(n * n, 64, -1)
        if "modulator.weight" in b:
            tokens = tokens + b["modulator.weight"]
        q = b.linear("attn.qkv.to_q", tokens).view(n * n, 64, -1, 16)
        k, v = b.linear("attn.qkv.to_kv", tokens).view(n * n, 64, 2, -1, 16).unbind(2)
        bias = b["attn.relative_position_bias_table"][b["attn.relative_position_index"]]
        attention = (torch.einsum("wihc,wjhc->wijh", q, k) / 4 + bias).softmax(2)
        tokens = b.linear("attn.proj", torch.einsum("wijh,wjhc->wihc", attention, v).flatten(2))
        x = x + tokens.view(n, n, 8, 8, -1).transpose(1, 2).reshape(x.shape)
        y = F.gelu(b.linear("mlp.linear1.0", b.layer_norm("norm2", x))).permute(2, 0, 1)
        y = F.gelu(b.conv("mlp.dwconv.0", y, groups=len(y))).permute(1, 2, 0)
        return (x + b.linear("mlp.linear2.0", y)).permute(2, 0, 1)[None]

    def run_carafe(u, x):
        kernels = F.pixel_shuffle(u.conv("encoder", u.conv("down", x)), 2).softmax(1)
        neighbors = rescale(F.unfold(x, 3, padding=1).view(-1, 9, *x.shape[2:]), 2, "nearest")
        return u.conv("out", (neighbors * kernels).sum(1)[None])

    x, skips = F.leaky_relu(w.conv("input_proj.proj.0", image), 0.01), []
    for n in range(4):
        skips.append(run_block(f"encoderlayer_{n}", x))
        x = w.conv(f"dowsample_{n}.conv.0", skips[-1], stride=2, padding=1)
    x = run_block("conv", x)
    for n in range(4):
        x = run_block(f"decoderlayer_{n}", torch.cat([run_carafe(w / f"upsample_{n}.deconv.0", x), skips.pop()], 1))
    return w.conv("output_proj.proj.0", x)


def run_reference_unet(w, x, time):
    half = w["time_embed.0.weight"].shape[1] // 2
    angles = time * 10_000 ** (-torch.arange(half) / half)
    time = w.linear("time_embed.2", F.silu(w.linear("time_embed.0", torch.cat([angles.cos(), angles.sin()]))))

    def run_residual_block(r, x, resample=lambda x: x):
        y = r.conv("in_layers.2", resample(F.silu(r.group_norm("in_layers.0", x, 1e-5))))
        scale, shift = r.linear("emb_layers.1", F.silu(time))[:, None, None].chunk(2)
        y = r.conv("out_layers.3", F.silu(r.group_norm("out_layers.0", y, 1e-5) * (1 + scale) + shift))
        return y + (r.conv("skip_connection", x) if "skip_connection.bias" in r else resample(x))

    def run_attention(a, x):
        tokens = a.group_norm("norm", x, 1e-5)[0].flatten(1).T
        q, k, v = a.linear("qkv", tokens).view(len(tokens), 8, 3, -1).permute(2, 1, 0, 3)
        mixed = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v
        return x + a.linear("proj_out", mixed.transpose(0, 1).flatten(1)).T.reshape(x.shape)

    skips = [w.conv("input_blocks.0.0", x)]
    for n in range(1, 12):
        b, x = w / f"input_blocks.{n}", skips[-1]
        skips.append(
            run_attention(b / 1, run_residual_block(b / 0, x))
            if n % 3
            else run_residual_block(b / 0, x, torch.nn.AvgPool2d(2))
        )
    b = w / "middle_block"
    x = run_residual_block(b / 2, run_attention(b / 1, run_residual_block(b / 0, skips[-1])))
    for n in range(12):
        b = w / f"output_blocks.{n}"
        x = run_attention(b / 1, run_residual_block(b / 0, torch.cat([x, skips.pop()], 1)))
        if n in (2, 5, 8):
            x = run_residual_block(b / 2, x, lambda x: rescale(x, 2, "nearest"))
    return w.conv("out.2", F.silu(w.group_norm("out.0", x, 1e-5)))


def run_reference_autoencoder(w, x):
    """Return the mean latent of the image `x`, and its decoding."""

    def run_residual_block(r, x):
        y = r.conv("conv1", F.silu(r.group_norm("norm1", x, 1e-6)))
        y = r.conv("conv2", F.silu(r.group_norm("norm2", y, 1e-6)))
        return y + (r.conv("nin_shortcut", x) if "nin_shortcut.bias" in r else x)

    def run_middle_block(m, x):
        x, a = run_residual_block(m / "block_1", x), m / "attn_1"
        q, k, v = (a.conv(name, a.group_norm("norm", x, 1e-6)).flatten(2) for name in "qkv")
        mixed = v @ (q.mT @ k / math.sqrt(x.shape[1])).softmax(-1).mT
        return run_residual_block(m / "block_2", x + a.conv("proj_out", mixed.view(x.shape)))

    def run_output_head(module, x):
        return module.conv("conv_out", F.silu(module.group_norm("norm_out", x, 1e-6)))

    e, d = w / "encoder", w / "decoder"
    x = e.conv("conv_in", x)
    for n in range(6):
        x = run_residual_block(e / f"down.{n}.block.1", run_residual_block(e / f"down.{n}.block.0", x))
        if n < 5:
            x = e.conv(f"down.{n}.downsample.conv", F.pad(x, (0, 1, 0, 1)), stride=2, padding=0)
    latent = w.conv("quant_conv", run_output_head(e, run_middle_block(e / "mid", x))).chunk(2, 1)[0]
    x = run_middle_block(d / "mid", d.conv("conv_in", w.conv("post_quant_conv", latent)))
    for n in reversed(range(6)):
        for block in range(3):
            x = run_residual_block(d / f"up.{n}.block.{block}", x)
        if n:
            x = d.conv(f"up.{n}.upsample.conv", rescale(x, 2, "nearest"))
    return latent, run_output_head(d, x)


def create_random_image(height, width):
    return torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(1))


def import_network(state, directory):
    torch.save({"state_dict": state}, directory / "last.ckpt")
    import_checkpoint(directory / "last.ckpt", directory / "model")
    return load_model(directory / "model").network


def assert_outputs_match(actual, expected):
    assert expected.std() > 0.01
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    [
        ("ESDNet", 5_934_156, run_reference_esdnet),
        ("ESDNet-L", 10_623_444, run_reference_esdnet),
        ("MBCNN", 14_192_041, run_reference_mbcnn),
    ],
)
@torch.no_grad()
def test_remover_matches_reference(create_state_dict, name, parameters, reference):
    state, image = create_state_dict(name), create_random_image(32, 64)
    network = convert_checkpoint(state, name).network
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters
    for actual, expected in zip(network(image), reference(Weights(state), image), strict=True):
        assert_outputs_match(actual, expected)


@pytest.mark.parametrize(("modulators", "parameters"), [(False, 3_005_344), (True, 3_036_064)])
def test_tone_refiner_matches_reference(create_state_dict, tmp_path, modulators, parameters):
    state = {
        key: value for key, value in create_state_dict("TRN", "refine_net.").items() if modulators or "modul" not in key
    }
    network, image = import_network(state, tmp_path), create_random_image(128, 128)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters
    product = image * run_reference_trn(Weights(state, "refine_net."), image)
    assert network.side == 384
    network.side = 128
    assert_outputs_match(network(image), (product - product.min()) / (product.max() - product.min()))


def create_diffusion_checkpoint(autoencoder, unet, ema_weights):
    return {
        "betas": torch.zeros(1000),
        "scale_factor": torch.tensor(0.25),
        "model_ema.decay": torch.tensor(0.9999),
        **{f"first_stage_model.{key}": value for key, value in autoencoder.items()},
        **{f"model.diffusion_model.{key}": value for key, value in unet.items()},
        **{f"model_ema.diffusion_model{key.replace('.', '')}": value for key, value in ema_weights.items()},
    }


def test_generator_at_full_size_has_every_weight(create_state_dict):
    autoencoder, unet = (
        create_state_dict("generator-autoencoder", empty=True),
        create_state_dict("generator-unet", empty=True),
    )
    network = convert_checkpoint(create_diffusion_checkpoint(autoencoder, unet, {}), "last.ckpt").network
    assert sum(parameter.numel() for parameter in network.autoencoder.parameters()) == 23_598_979
    assert sum(parameter.numel() for parameter in network.unet.parameters()) == 193_084_864
    assert network.latent_shape == (64, 24, 24)


def test_narrow_generator_matches_reference_with_ema_weights(create_state_dict, tmp_path):
    autoencoder = create_state_dict("generator-autoencoder", map_channels=lambda count: max(3, count // 2))
    ema_weights = create_state_dict("generator-unet", map_channels=lambda count: 32 if count == 64 else count // 6)
    unet = {key: torch.zeros(()).expand(value.shape) for key, value in ema_weights.items()}
    network = import_network(
        create_diffusion_checkpoint(autoencoder | {"loss.logvar": torch.ones(())}, unet, ema_weights), tmp_path
    )
    assert network.latent_scale == 0.25

    noise = torch.randn(1, 32, 16, 16, generator=torch.Generator().manual_seed(2))
    assert_outputs_match(network.unet(noise, 501).sample, run_reference_unet(Weights(ema_weights), noise, 501))
    latent, decoded = run_reference_autoencoder(Weights(autoencoder), create_random_image(64, 64))
    assert_outputs_match(network.encode(create_random_image(64, 64)).mode(), latent)
    assert_outputs_match(network.decode(latent), decoded)
