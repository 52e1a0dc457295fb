"""Convert a checkpoint from safetensors to a Q8_0 and a Q4_0 file, and read both back.

The tensors keep their names, and there is no tokenizer: a runtime's converter adds those.
Needs `gguf`, `safetensors`, `tqdm` and `huggingface_hub`, and downloads the model (270 MB).
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
from safetensors import safe_open
from tqdm import tqdm

from primitives import Quantized, dequantize, quantize


def convert(checkpoint, format: str, path: Path, seconds: Counter) -> None:
    """Matrices are quantized if blocks of 32 divide their rows. The rest is kept as f32."""
    writer, kind = gguf.GGUFWriter(path, "checkpoint"), gguf.GGMLQuantizationType[format.upper()]
    for name in tqdm(checkpoint.keys(), f"writing {path.name}", unit="tensor", leave=False):
        x = checkpoint.get_tensor(name)
        if x.ndim != 2 or x.shape[1] % 32:
            writer.add_tensor(name, x.astype(np.float32))
            continue
        start = time.perf_counter()
        q = quantize(x, format)
        seconds["ours"] += time.perf_counter() - start
        writer.add_tensor(name, np.asarray(q.data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def compare(checkpoint, format: str, path: Path, encoding: Counter) -> None:
    decoding, squares, same = Counter(), Counter(), True

    def timed(seconds, who, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        seconds[who] += time.perf_counter() - start
        return result

    tensors = [t for t in gguf.GGUFReader(path).tensors if t.tensor_type.name == format.upper()]
    for tensor in tqdm(tensors, f"checking {path.name}", unit="tensor", leave=False):
        x, kind = checkpoint.get_tensor(tensor.name).astype(np.float32), tensor.tensor_type
        theirs = timed(encoding, "gguf", gguf.quantize, x, kind)
        same &= np.array_equal(theirs, tensor.data)
        results = {
            "ours": timed(decoding, "ours", dequantize, Quantized(format, x.shape, tensor.data)),
            "gguf": timed(decoding, "gguf", gguf.dequantize, theirs, kind),
        }
        squares.update({who: float(np.vdot(y - x, y - x)) for who, y in results.items()})
        squares["weights"] += float(np.vdot(x, x))

    print(f"{path}: {path.stat().st_size / 1e6:.0f} MB, {len(tensors)} tensors in {format}")
    for who in "ours", "gguf":
        error = (squares[who] / (squares["weights"] or 1)) ** 0.5
        times = f"encoded in {encoding[who]:6.3f} s, decoded in {decoding[who]:6.3f} s"
        print(f"  {who}: {times}, relative RMS error {error:.4%}")
    if not same:
        raise SystemExit("the bytes differ from gguf's")
    print("  The bytes are gguf's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a file")
    add("--into", type=Path, default=Path("build"), help="the folder for the files (%(default)s)")
    options = parser.parse_args()
    if not Path(file := options.model).is_file():
        from huggingface_hub import hf_hub_download

        file = hf_hub_download(options.model, "model.safetensors")
    options.into.mkdir(parents=True, exist_ok=True)
    with safe_open(file, "numpy") as checkpoint:
        for format in "q8_0", "q4_0":
            path, seconds = options.into / f"{Path(options.model).stem}-{format}.gguf", Counter()
            convert(checkpoint, format, path, seconds)
            compare(checkpoint, format, path, seconds)


if __name__ == "__main__":
    main()
