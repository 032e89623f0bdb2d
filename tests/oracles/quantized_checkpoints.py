"""Has AutoAWQ, GPTQModel, compressed-tensors and transformers each write a tiny quantized Qwen3.5, and read it back.

A folder of tests/data/quantized gets the checkpoint, `matrices.json` with the SHA-256 of each quantized matrix as its
library reads it in float32, and `logprobs.safetensors` from transformers on those weights. Formats are mixed by
tensor, and 96 inputs leave a short last group of 64. The weights are those of seeded_expected.py, rounded plainly:
how codes are chosen is no part of a format.
"""

import copy
import hashlib
import json
from importlib.metadata import version
from types import SimpleNamespace

import expected
import seeded_expected
import torch
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import QuantizeConfig
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AwqConfig, FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

SHAPE = {
    "model_type": "qwen3_5_text",
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "tie_word_embeddings": False,
}
MLP = [f"model.layers.{layer}.mlp.{name}_proj" for layer in (0, 1) for name in ("gate", "up", "down")]
ATTENTION = [f"model.layers.1.self_attn.{name}_proj" for name in "qkvo"]
DELTA_NET = [f"model.layers.0.linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_z", "out_proj")]


def seeded_model(dtype):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPE), dtype=torch.float32).eval()
    seeded_expected.fill(model, dtype)
    return model.to(dtype)


def extremes(weight, height, width):
    """The least and the greatest of each block of a matrix, and of zero."""
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % width, 0, -weight.shape[0] % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    return blocks.amin((1, 3)).clamp(max=0), blocks.amax((1, 3)).clamp(min=0)


def round_linear(linear, bits, group_of_input, symmetric):
    """Rounds the weights in place, as AWQ and GPTQ do before packing. Returns scales and zeros, [outputs, groups]."""
    weight, top = linear.weight.data.float(), 2**bits - 1
    groups = [weight[:, group_of_input == group] for group in range(group_of_input.max() + 1)]
    low = torch.stack([group.amin(1).clamp(max=0) for group in groups], 1)
    high = torch.stack([group.amax(1).clamp(min=0) for group in groups], 1)
    scales = ((2 * torch.maximum(-low, high) if symmetric else high - low) / top).half().float()
    zeros = torch.full_like(scales, (top + 1) / 2) if symmetric else (-low / scales).round()
    scale, zero = scales[:, group_of_input], zeros[:, group_of_input]
    linear.weight.data = (((weight / scale).round() + zero).clamp(0, top) - zero) * scale
    return scales, zeros


def awq():
    """DeltaNet stays in float16."""
    model, matrices = seeded_model(torch.float16), {}
    for name in MLP + ATTENTION:
        linear = model.get_submodule(name)
        scales, zeros = round_linear(linear, 4, torch.arange(linear.in_features) // 32, symmetric=False)
        packed = WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        model.set_submodule(name, packed)
        matrices[name] = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 32).T
    return model.state_dict(), AwqConfig(bits=4, group_size=32).to_dict(), matrices


def gptq(layout, choices):
    """`choices` gives a module its bits, its group size, whether it is symmetric and whether it is reordered."""
    model, matrices = seeded_model(torch.float16), {}
    dynamic = {
        name: dict(zip(("bits", "group_size", "sym", "desc_act"), c, strict=True)) for name, c in choices.items()
    }
    config = QuantizeConfig(bits=4, group_size=64, format=layout, dynamic=dynamic)
    for name, (bits, size, symmetric, reordered) in choices.items():
        linear = model.get_submodule(name)
        inputs, outputs = linear.in_features, linear.out_features
        order = torch.randperm(inputs) if reordered else torch.arange(inputs)
        group_of_input = (order // (size if size > 0 else inputs)).int()
        linear.weight.data[[2, 7, 8]] = linear.weight.data[[2, 7, 8]].abs()  # Zero points of 0, also at a word's ends.
        scales, zeros = round_linear(linear, bits, group_of_input, symmetric)
        packed = TorchLinear(bits, size, symmetric, reordered, inputs, outputs, register_buffers=True)
        packed.pack_original(linear, scales, zeros, group_of_input)
        if layout == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        model.set_submodule(name, packed)

        loaded = copy.deepcopy(packed)
        if layout == "gptq":
            convert_gptq_v1_to_v2_format_module(loaded, bits, torch.int32)
        loaded.scales = loaded.scales.float()
        matrices[name] = super(TorchLinear, loaded).dequantize_weight().T
        assert torch.equal(matrices[name], linear.weight.data), name
    return model.state_dict(), config.to_dict(), matrices


def observe(linear):
    """What llm-compressor's observers do: sets a module's scales from the extremes of its weights."""
    args, weight = linear.quantization_scheme.weights, linear.weight.data
    rows, columns = weight.shape
    block = {"tensor": (rows, columns), "channel": (1, columns), "block": args.block_structure}
    low, high = extremes(weight, *block.get(args.strategy, (1, args.group_size)))
    overall = None
    if hasattr(linear, "weight_global_scale"):
        overall = linear.weight_global_scale.data = generate_gparam(low.min(), high.max())
    scales, zeros = calculate_qparams(low, high, args, global_scale=overall)
    shape = (1,) if args.strategy == "tensor" else scales.shape
    linear.weight_scale.data = scales.reshape(shape).to(linear.weight_scale.dtype)
    linear.weight_zero_point.data = zeros.reshape(shape).to(linear.weight_zero_point.dtype)
    for name, parameter in linear.named_parameters():
        if name.startswith("input_"):
            parameter.data.fill_(1 if "scale" in name else 0)


def decompressed(linear):
    """In float32. The library would multiply in the scales' own type, and for FP4 always in bfloat16."""
    scheme, state = linear.quantization_scheme, dict(linear.state_dict())
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    if scheme.weights.type == "float" and scheme.weights.num_bits == 4:
        packed = state["weight_packed"]
        codes = unpack_fp4_from_uint8(packed, packed.shape[0], 2 * packed.shape[1], torch.float32)
        scales = compressor._decompress_scale(state["weight_scale"], torch.float32)
        return dequantize(codes, scales, args=scheme.weights, global_scale=state.get("weight_global_scale"))
    if state["weight_scale"].is_floating_point():
        state["weight_scale"] = state["weight_scale"].float()
    return compressor.decompress(state, scheme)["weight"].float()


def compressed_tensors(choices, faint=()):
    """`choices` gives a module a preset, and changes to it. A `faint` one gets a row whose scales float16 lacks."""
    model, groups = seeded_model(torch.bfloat16), {}
    for name, (preset, changes) in choices.items():
        scheme = groups[f"group_{len(groups)}"] = preset_name_to_scheme(preset, [name])
        scheme.weights = type(scheme.weights)(**(scheme.weights.model_dump() | changes))
    for name in faint:
        model.get_submodule(name).weight.data[5] *= 2.0**-17
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    for name in choices:
        observe(model.get_submodule(name))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    config = compressor.quantization_config.model_dump(mode="json")
    return model.state_dict(), config, {name: decompressed(model.get_submodule(name)) for name in choices}


def block_fp8():
    """As Qwen's FP8 checkpoints, in blocks of 32 x 32. One MLP has its scales in bfloat16."""
    state, matrices = seeded_model(torch.bfloat16).state_dict(), {}
    config = FineGrainedFP8Config(weight_block_size=(32, 32))
    quantizer = SimpleNamespace(quantization_config=config)
    for name in MLP + ATTENTION + DELTA_NET:
        weight, scales = f"{name}.weight", f"{name}.weight_scale_inv"
        state |= Fp8Quantize(quantizer).convert({weight: [state[weight]]})
        if name in MLP[3:]:
            state[scales] = state[scales].bfloat16()
        matrices[name] = Fp8Dequantize(quantizer)._dequantize_one(state[weight], state[scales], torch.float32)
    return state, config.to_dict(), matrices


def fingerprint(matrix, state, name):
    """NVFP4's three factors may be multiplied in any order, so its values are given. Adding 0 clears a zero's sign."""
    if f"{name}.weight_global_scale" in state:
        return [float(f"{value:.9g}") for value in matrix.flatten().tolist()]
    return hashlib.sha256((matrix.contiguous() + 0.0).numpy().tobytes()).hexdigest()


def write(label, library, checkpoint):
    state, quantization, matrices = checkpoint
    folder = expected.DATA / "quantized" / label
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.contiguous() for name, tensor in state.items()}
    save_file(tensors, folder / "model.safetensors", metadata={library: version(library)})
    (folder / "model.safetensors").chmod(0o644)
    quantization.pop("meta", None)  # GPTQModel's account of the machine.
    (folder / "config.json").write_text(json.dumps(SHAPE | {"quantization_config": quantization}) + "\n")
    prints = {f"{name.removeprefix('model.')}.weight": fingerprint(m, state, name) for name, m in matrices.items()}
    (folder / "matrices.json").write_text(json.dumps(prints, separators=(",", ":")) + "\n")

    model = seeded_model(torch.float32)
    for name, parameter in model.named_parameters():
        module = name.removesuffix(".weight")
        parameter.data = (matrices[module] if module in matrices else state[name]).float().contiguous()
    expected.record(model, expected.random_cases([1, 37], SHAPE["vocab_size"]), folder / "logprobs.safetensors")


def group(size):
    return {"strategy": "group", "group_size": size}


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    linears = MLP + ATTENTION + DELTA_NET
    gptq_choices = [(4, 64, True, False), (4, 32, False, False), (4, 64, False, False), (4, 32, False, True)]
    gptq_choices += [(8, 32, True, False), (8, 64, False, False), (3, 32, False, False), (2, 32, False, False)]
    gptq_choices += [(3, 32, True, False), (4, -1, True, False), (4, 16, True, False), (4, 32, True, True)]
    gptq_choices += [(4, 32, True, False)]
    by_channel = {"strategy": "channel", "group_size": None}
    integers = [("W4A16", group(32)), ("W4A16", group(64)), ("W4A16_ASYM", group(32)), ("W4A16", by_channel)]
    integers += [("W8A16", by_channel), ("W8A8", {}), ("W3A16", group(32) | {"symmetric": False})]
    integers += [("W2A16", group(32)), ("W6A16", group(32)), ("W8A8", {"symmetric": False})]
    integers += [("W4A16", group(32)), ("W4A16_ASYM", group(32))]
    floats = [("FP8", {}), ("FP8_DYNAMIC", {}), ("FP8_BLOCK", {"block_structure": [64, 64]}), ("MXFP4A16", {})]
    floats += [("FP8_BLOCK", {"block_structure": [64, 32]}), ("MXFP4A16", {}), ("MXFP8A16", {}), ("NVFP4", {})]

    write("awq", "autoawq", awq())
    write("gptq", "gptqmodel", gptq("gptq", dict(zip(linears, gptq_choices, strict=True))))
    write("gptq-v2", "gptqmodel", gptq("gptq_v2", dict.fromkeys([*linears, "lm_head"], (4, 64, False, False))))
    choices = dict(zip(linears, integers, strict=False))
    write("compressed-integers", "compressed-tensors", compressed_tensors(choices, faint=DELTA_NET[:2]))
    choices = dict(zip(linears, floats, strict=False))
    write("compressed-floats", "compressed-tensors", compressed_tensors(choices, faint=[MLP[5]]))
    write("block-fp8", "transformers", block_fp8())


if __name__ == "__main__":
    main()
