"""State-dict key renaming, and the renaming rules of ESDNet, MBCNN and UniDemoiré's tone refinement network."""

import re
from collections.abc import Callable, Mapping

from torch import Tensor

from ....core.models.descriptor import ModelConfig

StateDict = dict[str, Tensor]
RenameRules = Mapping[str, str | Callable[[re.Match[str]], str]]


def rename_keys(tensors: StateDict, rules: RenameRules) -> StateDict:
    """Return `tensors` with each regular expression in `rules` substituted, in order, in every key."""
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return tensors


def select_by_prefix(tensors: StateDict, prefix: str) -> StateDict:
    """Return the tensors whose keys start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def select_by_pattern(tensors: StateDict, pattern: str) -> list[Tensor]:
    """Return the tensors whose keys fully match `pattern`, sorted by the integer in its first group."""
    matches = {int(match[1]): tensor for name, tensor in tensors.items() if (match := re.fullmatch(pattern, name))}
    return [matches[index] for index in sorted(matches)]


_ESDNET_RULES: RenameRules = {
    r"\.conv(\.0)?(?=\.(weight|bias)$)": "",
    r"^encoder\.conv_first\.0": "encoder.0.entry",
    # A published level ends with the convolution that starts our next level, and the published decoder is numbered from
    # the finest level.
    r"^encoder\.encoder_(\d)\.down\.0": r"encoder.\1.entry",
    r"^encoder\.encoder_(\d)": lambda match: f"encoder.{int(match[1]) - 1}",
    r"^decoder\.preconv_(\d)": lambda match: f"decoder.{3 - int(match[1])}.entry",
    r"^decoder\.decoder_(\d)\.conv": lambda match: f"heads.{3 - int(match[1])}",
    r"^decoder\.decoder_(\d)": lambda match: f"decoder.{3 - int(match[1])}",
    r"\.rdb\.": ".dense.",
    r"\.sam_blocks\.": ".sams.",
    r"\.basic_block\.": ".scales.0.",
    r"\.basic_block_2\.": ".scales.1.",
    r"\.basic_block_4\.": ".scales.2.",
    r"\.conv_layers\.": ".layers.",
    r"\.conv_post\.": ".merge.",
    r"\.fusion\.compress1\.": ".gate.0.",
    r"\.fusion\.compress2\.": ".gate.2.",
    r"\.fusion\.excitation\.": ".gate.4.",
}

# Published modules of each type are numbered from 1 in execution order.
_MBCNN_MODULES = {
    "conv_func": ["stems.0.0", "stems.1.0", "coarse.entry", "middle.entry", "fine.entry"],
    "pre_block": ["stems.0.2", "stems.1.2", "coarse.bandpass", "middle.bandpass", "fine.bandpass"],
    "global_block": [
        "coarse.tone_after",
        "middle.tone_before",
        "middle.tone_after",
        "fine.tone_before",
        "fine.tone_after",
    ],
    "pos_block": ["coarse.local", "middle.local", "fine.local"],
    "conv": ["coarse.head", "middle.head", "fine.head"],
}
_MBCNN_RULES: RenameRules = {
    r"\.conv(?=\.(weight|bias)$)": "",
    r"^(pre_block\d)\.conv_relu(\d)": lambda match: f"{match[1]}.dense.layers.{int(match[2]) - 1}",
    r"^(pre_block\d)\.conv1": r"\1.dense.merge",
    r"^(pre_block\d)\.conv2": r"\1.out",
    r"adaptive_implicit_trans1\.it_weights\.it_weights": "gains",
    r"ScaleLayer1\.kernel": "scale",
    r"^(global_block\d)\.conv_func1": r"\1.summary",
    r"^(global_block\d)\.dense(\d)": lambda match: f"{match[1]}.gate.{2 * int(match[2])}",
    r"^(global_block\d)\.conv_func2": r"\1.expand",
    r"^(global_block\d)\.conv_func3": r"\1.out",
    r"^(pos_block\d)\.conv_func_last": r"\1.merge",
    r"^(pos_block\d)\.conv_func(\d)": lambda match: f"{match[1]}.layers.{int(match[2]) - 1}",
    **{
        rf"^{published_name}{number}\.": f"{module_name}."
        for published_name, modules in _MBCNN_MODULES.items()
        for number, module_name in enumerate(modules, 1)
    },
}


def convert_esdnet(tensors: StateDict) -> tuple[ModelConfig, StateDict]:
    """Return the configuration and the renamed weights of a published ESDNet state dict."""
    arguments = {
        "sams": len(select_by_pattern(tensors, r"encoder\.encoder_1\.sam_blocks\.(\d+)\.fusion\.excitation\.weight")),
        "width": len(tensors["encoder.conv_first.0.weight"]),
        "decoder_width": len(tensors["decoder.preconv_3.conv.0.weight"]),
        "growth": len(tensors["encoder.encoder_1.rdb.conv_layers.0.conv.0.weight"]),
    }
    return ModelConfig("esdnet", arguments), rename_keys(tensors, _ESDNET_RULES)


def convert_mbcnn(tensors: StateDict) -> tuple[ModelConfig, StateDict]:
    """Return the configuration and the renamed weights of a published MBCNN state dict."""
    return ModelConfig("mbcnn", {"width": len(tensors["conv_func1.conv.weight"])}), rename_keys(tensors, _MBCNN_RULES)


_TRN_RULES: RenameRules = {
    r"^input_proj\.proj\.0": "stem",
    r"^output_proj\.proj\.0": "head",
    r"^(encoder|decoder)layer_(\d)\.blocks\.0": r"\1.\2",
    r"^conv\.blocks\.0": "bottleneck",
    r"^dowsample_(\d)\.conv\.0": r"down.\1",
    r"^upsample_(\d)\.deconv\.0\.down": r"up.\1.compress",
    r"^upsample_(\d)\.deconv\.0\.encoder": r"up.\1.kernels",
    r"^upsample_(\d)\.deconv\.0\.out": r"up.\1.out",
    r"modulator\.weight": "attention.modulator",
    r"attn\.relative_position_bias_table": "attention.position_bias",
    r"attn\.qkv\.to_q\b": "attention.query",
    r"attn\.qkv\.to_kv": "attention.key_value",
    r"attn\.proj": "attention.out",
    r"mlp\.linear1\.0": "expand",
    r"mlp\.dwconv\.0": "depthwise",
    r"mlp\.linear2\.0": "contract",
}


def convert_trn(tensors: StateDict) -> tuple[ModelConfig, StateDict]:
    """Return the configuration and the renamed weights of a published tone refinement network's state dict."""
    # The relative position index is a constant that `ToneRefiner` computes.
    learned = {name: tensor for name, tensor in tensors.items() if not name.endswith(".relative_position_index")}
    # The authors train without modulators but run with them, so enable them only if the checkpoint has their weights.
    has_modulators = any(name.endswith(".modulator.weight") for name in tensors)
    config = ModelConfig("trn", {"formula": "min-max", "side": 384, "modulators": has_modulators})
    return config, rename_keys(learned, _TRN_RULES)
