"""Conversion of UniDemoiré's generator from latent-diffusion state-dict keys to those of diffusers."""

import re

from ....core.models.descriptor import ModelConfig
from .state_dict import RenameRules, StateDict, rename_keys, select_by_pattern, select_by_prefix

_HEAD_COUNT = 8

_AUTOENCODER_RULES: RenameRules = {
    r"\.down\.(\d)\.block\.": r".down_blocks.\1.resnets.",
    r"\.down\.(\d)\.downsample\.": r".down_blocks.\1.downsamplers.0.",
    r"\.up\.(\d)\.block\.": lambda match: f".up_blocks.{5 - int(match[1])}.resnets.",
    r"\.up\.(\d)\.upsample\.": lambda match: f".up_blocks.{5 - int(match[1])}.upsamplers.0.",
    r"\.mid\.block_(\d)\.": lambda match: f".mid_block.resnets.{int(match[1]) - 1}.",
    r"\.mid\.attn_1\.": ".mid_block.attentions.0.",
    r"\.([qkv])\.": r".to_\1.",
    r"\.proj_out\.": ".to_out.0.",
    r"\.norm\.": ".group_norm.",
    r"\.nin_shortcut\.": ".conv_shortcut.",
    r"\.norm_out\.": ".conv_norm_out.",
    r"^": "autoencoder.",
}


def _rename_input_block(match: re.Match[str]) -> str:
    level, block_index = divmod(int(match[1]) - 1, 3)
    block_name = (
        "downsamplers.0" if block_index == 2 else f"{'resnets' if match[2] == '0' else 'attentions'}.{block_index}"
    )
    return f"down_blocks.{level}.{block_name}."


def _rename_output_block(match: re.Match[str]) -> str:
    level, block_index = divmod(int(match[1]), 3)
    block_name = {"0": f"resnets.{block_index}", "1": f"attentions.{block_index}", "2": "upsamplers.0"}[match[2]]
    return f"up_blocks.{level}.{block_name}."


_UNET_RULES: RenameRules = {
    r"^time_embed\.0\.": "time_embedding.linear_1.",
    r"^time_embed\.2\.": "time_embedding.linear_2.",
    r"^input_blocks\.0\.0\.": "conv_in.",
    r"^input_blocks\.(\d+)\.([01])\.": _rename_input_block,
    r"^middle_block\.0\.": "mid_block.resnets.0.",
    r"^middle_block\.1\.": "mid_block.attentions.0.",
    r"^middle_block\.2\.": "mid_block.resnets.1.",
    r"^output_blocks\.(\d+)\.([012])\.": _rename_output_block,
    r"^out\.0\.": "conv_norm_out.",
    r"^out\.2\.": "conv_out.",
    r"\.in_layers\.0\.": ".norm1.",
    r"\.in_layers\.2\.": ".conv1.",
    r"\.emb_layers\.1\.": ".time_emb_proj.",
    r"\.out_layers\.0\.": ".norm2.",
    r"\.out_layers\.3\.": ".conv2.",
    r"\.skip_connection\.": ".conv_shortcut.",
    r"\.norm\.": ".group_norm.",
    r"\.proj_out\.": ".to_out.0.",
    r"^": "unet.",
}


def _select_unet_weights(tensors: StateDict) -> StateDict:
    """Return the UNet's EMA weights, which the authors sample with, or its raw weights if there is no EMA."""
    unet, ema_weights = (
        select_by_prefix(tensors, "model.diffusion_model."),
        select_by_prefix(tensors, "model_ema.diffusion_model"),
    )
    return {name: ema_weights[name.replace(".", "")] for name in unet} if ema_weights else unet


def _convert_attention_weights(tensors: StateDict) -> StateDict:
    """Convert 1×1 attention convolutions to matrices, and split the fused (head, q/k/v, channel) rows."""
    result = {}
    for name, tensor in tensors.items():
        if ".attentions." in name and tensor.ndim > 2:
            tensor = tensor.flatten(1)
        if ".qkv." in name:
            for letter, projection in zip("qkv", tensor.unflatten(0, (_HEAD_COUNT, 3, -1)).unbind(1), strict=True):
                result[name.replace(".qkv.", f".to_{letter}.")] = projection.flatten(0, 1)
        else:
            result[name] = tensor
    return result


def convert_generator(tensors: StateDict) -> tuple[ModelConfig, StateDict]:
    """Return the configuration and the converted weights of a latent-diffusion state dict."""
    first_stage = select_by_prefix(tensors, "first_stage_model.")
    autoencoder = {name: tensor for name, tensor in first_stage.items() if not name.startswith("loss.")}
    weights = _convert_attention_weights(
        rename_keys(autoencoder, _AUTOENCODER_RULES) | rename_keys(_select_unet_weights(tensors), _UNET_RULES)
    )
    weights["latent_scale"] = tensors["scale_factor"].reshape(())

    def get_widths(prefix: str) -> list[int]:
        return [
            len(bias) for bias in select_by_pattern(weights, rf"{prefix}\.down_blocks\.(\d+)\.resnets\.0\.conv1\.bias")
        ]

    arguments = {
        "latent_channels": len(autoencoder["post_quant_conv.bias"]),
        "autoencoder_widths": get_widths(r"autoencoder\.encoder"),
        "unet_widths": get_widths("unet"),
        "heads": _HEAD_COUNT,
    }
    return ModelConfig("generator", arguments), weights
