"""Fuse each attention layer's query, key and value weights, with one primitive built once.

pip install 'tensor-primitives[examples]'
python examples/fuse_qkv.py sentence-transformers/all-MiniLM-L6-v2
python examples/fuse_qkv.py model.safetensors --output fused.safetensors
"""

import argparse
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from memory import MemoryDesc
from primitives import ConcatDesc

#: What model families call the three projections, and the name for their fusion.
NAMINGS = {
    "qkv": ("query", "key", "value"),
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "qkv_lin": ("q_lin", "k_lin", "v_lin"),
}


def load(checkpoint):
    """The tensors of a safetensors file, a model's folder, or a model on the Hugging Face hub."""
    path = Path(checkpoint)
    if path.is_dir():
        path /= "model.safetensors"
    elif not path.exists() and path.suffix != ".safetensors":
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(checkpoint, "model.safetensors")
    return load_file(path)


def projections(tensors):
    """Each fused tensor's name, with the names of its three parts."""
    for name in sorted(tensors):
        for fused, parts in NAMINGS.items():
            layer, found, kind = name.rpartition(f"{parts[0]}.")
            names = [f"{layer}{part}.{kind}" for part in parts]
            if found and all(part in tensors for part in names):
                yield f"{layer}{fused}.{kind}", names


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", nargs="?", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--output", help="a file for the fused checkpoint")
    options = parser.parse_args()
    try:
        tensors = load(options.checkpoint)
    except (OSError, ValueError, SafetensorError) as error:
        raise SystemExit(f"cannot load {options.checkpoint}: {error}") from None
    groups = dict(projections(tensors))
    if not groups:
        raise SystemExit(f"{options.checkpoint} has no separate query, key and value weights")

    # Layers are alike, so one primitive serves all the weights, and another all the biases.
    concats = {}
    for fused, names in groups.items():
        parts = [tensors.pop(name) for name in names]
        descs = tuple(map(MemoryDesc.from_array, parts))
        if descs not in concats:
            concats[descs] = ConcatDesc(descs, axis=0).init().build()
            print(f"built {concats[descs].pd}")
        tensors[fused] = np.asarray(concats[descs].execute(parts))
        if tensors[fused].tobytes() != np.concatenate(parts).tobytes():
            raise SystemExit(f"{fused} differs from NumPy's")
    print(f"Fused {len(groups)} tensors with {len(concats)} primitives. All have NumPy's bytes.")
    if options.output:
        save_file(tensors, options.output)


if __name__ == "__main__":
    main()
