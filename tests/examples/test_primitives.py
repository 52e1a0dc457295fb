"""The examples of the primitives run as a user runs them. Each checks its result against NumPy."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def output(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return output


@pytest.fixture
def safetensors():
    return pytest.importorskip("safetensors.numpy")


def test_the_demo_shows_the_decisions_and_both_times(run):
    output = run("demo.py")
    for text in "concat: simple", "iperm (0, 1, 2, 3)", "istrides", "has NumPy's bytes":
        assert text in output
    assert output.count(" us ") == 2 * 4


def test_converting_a_checkpoint(run, safetensors, tmp_path):
    pytest.importorskip("gguf")
    rng, shapes = np.random.default_rng(0), {"weight": (8, 64), "odd": (8, 7), "bias": (64,)}
    tensors = {k: rng.standard_normal(x).astype(ml_dtypes.bfloat16) for k, x in shapes.items()}
    safetensors.save_file(tensors, tmp_path / "tiny.safetensors")
    output = run("convert_checkpoint.py", tmp_path / "tiny.safetensors", "--into", tmp_path)
    assert output.count("1 tensors in") == output.count("The bytes are gguf's") == 2
    assert {x.name for x in tmp_path.glob("*.gguf")} == {"tiny-q8_0.gguf", "tiny-q4_0.gguf"}


def test_collating_images(tmp_path):
    pytest.importorskip("PIL")
    pytest.importorskip("torch")
    # In a process of its own, since its workers are forked.
    command = [sys.executable, EXAMPLES / "collate_images.py"]
    done = subprocess.run([*command, "--count=40"], capture_output=True, text=True)
    assert "40 images in batches of (3, 224, 224), with NumPy's bits" in done.stdout, done.stderr
    assert (
        "no images in"
        in subprocess.run([*command, tmp_path], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(
    ("parts", "fused", "dtype"),
    [
        ({"query": 8, "key": 8, "value": 8}, "qkv", np.float32),
        ({"q_proj": 8, "k_proj": 2, "v_proj": 2}, "qkv_proj", ml_dtypes.bfloat16),
    ],
)
def test_fusing_a_checkpoint_file(run, safetensors, tmp_path, parts, fused, dtype):
    random = np.random.default_rng(0)
    tensors, expected = {"embedding": np.ones(4)}, {"embedding": np.ones(4)}
    for layer in range(3):
        for kind, columns in ("weight", (8,)), ("bias", ()):
            values = [random.normal(size=(n, *columns)).astype(dtype) for n in parts.values()]
            tensors.update(zip([f"{layer}.{part}.{kind}" for part in parts], values, strict=True))
            expected[f"{layer}.{fused}.{kind}"] = np.concatenate(values)
    safetensors.save_file(tensors, tmp_path / "in.safetensors")

    output = run("fuse_qkv.py", tmp_path / "in.safetensors", "--output", tmp_path / "out")
    assert "Fused 6 tensors with 2 primitives" in output
    assert (tmp_path / "out").read_bytes() == safetensors.save(expected)


def test_a_checkpoint_that_cannot_be_fused_says_why(run, safetensors, tmp_path):
    with pytest.raises(SystemExit, match="cannot load"):
        run("fuse_qkv.py", tmp_path / "model.safetensors")
    safetensors.save_file({"0.query.weight": np.ones(4)}, tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match="no separate query, key and value"):
        run("fuse_qkv.py", tmp_path)


@pytest.mark.skipif(os.environ.get("PRIMITIVES_TEST_HUB") != "1", reason="needs the network")
@pytest.mark.usefixtures("safetensors")
def test_fusing_a_model_from_the_hub(run):
    pytest.importorskip("huggingface_hub")
    output = run("fuse_qkv.py", "sentence-transformers/all-MiniLM-L6-v2")
    assert "Fused 12 tensors with 2 primitives" in output
