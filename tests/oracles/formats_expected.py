"""Records the small floats' values from ml_dtypes, and what bitsandbytes and torchao make of one matrix."""

import json

import bitsandbytes.functional as bnb
import expected
import ml_dtypes
import numpy as np
import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor, ScaleCalculationMode
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

SMALL_FLOATS = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e2m1": "float4_e2m1fn", "e8m0": "float8_e8m0fnu"}


def bits_of(values):
    """JSON has no NaN or infinity, so every float goes as the hexadecimal digits of its bits."""
    return np.asarray(values, dtype=np.float32).astype(">f4").tobytes().hex()


def table_of(dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8)
    return bits_of(codes.view(dtype))


def main():
    # Heavy tails, in bf16 as a checkpoint's weights are, which also makes many of them ties.
    normal = torch.randn(2, 2, 128, generator=torch.manual_seed(0))
    matrix = (normal[0] * normal[1].exp() * torch.tensor([[0.01], [0.3]])).bfloat16().float()
    mxfp4 = MXTensor.to_mx(matrix, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.FLOOR)
    nvfp4 = NVFP4Tensor.to_nvfp4(matrix, per_tensor_scale=torch.tensor(2.0**-7))
    fp8 = MXTensor.to_mx(matrix, torch.float8_e4m3fn, 128, ScaleCalculationMode.RCEIL)
    record = {name: table_of(getattr(ml_dtypes, dtype)) for name, dtype in SMALL_FLOATS.items()} | {
        "nf4_table": bits_of(bnb.get_4bit_type("nf4", device="cpu")),
        "matrix": bits_of(matrix),
        "nf4": bits_of(bnb.dequantize_4bit(*bnb.quantize_4bit(matrix, blocksize=64, quant_type="nf4"))),
        "mxfp4": bits_of(mxfp4.dequantize(torch.float32)),
        "nvfp4": bits_of(nvfp4.dequantize(torch.float32)),
        "fp8": bits_of(fp8.dequantize(torch.float32)),
    }
    (expected.DATA / "expected" / "formats.json").write_text(json.dumps(record, indent=0) + "\n")


if __name__ == "__main__":
    main()
