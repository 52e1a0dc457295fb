"""The headline problems, with the shapes of real models. A list among the dims marks the axis."""

from benchmarks.problem import BLOCKED, NCHW, NHWC, concat, grouped, reorder

_INCEPTION: tuple[int | list[int], ...] = (8, [64, 128, 32, 32], 28, 28)

WORKLOADS = grouped(
    {
        # The call costs more than the bytes.
        "small": [
            concat("tiny", (4, [8, 8]), "f32"),
            concat("lstm-step", (8, [512, 512]), "f32"),
            concat("rope-decode", (1, 32, 1, [64, 64]), "bf16"),
            concat("many-rows", ([1] * 1000, 128), "f32"),
        ],
        # Long runs: everybody is near a flat copy.
        "wide": [
            concat("inception-nchw", _INCEPTION, "f32", NCHW),
            concat("inception-nhwc", _INCEPTION, "f32", NHWC),
            concat("inception-blocked", _INCEPTION, "f32", BLOCKED),
            concat("unet-skip", (2, [64, 64], 256, 256), "f32"),
            concat("kv-append", (1, 32, [1024, 1], 128), "f16"),
            concat("collate", ([1] * 64, 3, 224, 224), "f32"),
            concat("two-halves-512M", ([1 << 26] * 2,), "f32"),
        ],
        # Runs of a few cache lines or less.
        "narrow": [
            concat("densenet-nhwc", (4, [256] + [32] * 24, 14, 14), "f32", NHWC),
            concat("rope-prefill", (1, 32, 512, [64, 64]), "bf16"),
            concat("dlrm-features", (2048, [16] * 27), "f32"),
            concat("xyz-columns", (1_000_000, [1, 1, 1]), "f32"),
            concat("rgb-alpha", (1080, 1920, [3, 1]), "u8"),
            concat("yolo-head", (4, 8400, [2, 2, 1, 80]), "f32"),
            concat("table-columns", (100_000, [1] * 32), "f32"),
        ],
        # Layouts or types that differ, and blocks that are part-filled.
        "mixed": [
            concat("ragged-blocks", (8, [58, 58], 28, 28), "f32", BLOCKED),
            concat("nchw-and-nhwc", (8, [64, 64], 56, 56), "f32", NCHW, NHWC, dst_tag=NHWC),
            concat("cast-to-bf16", (4096, [512, 256]), "f32").to("bf16"),
            concat("requantize-u8", (8, [64, 96, 96, 32], 35, 35), "u8", NHWC).scaled(
                0.5, 0.75, 1.25, 1.0
            ),
        ],
        "reorder": [
            reorder("nchw-to-nhwc", (8, 64, 56, 56), "f32", NCHW, NHWC),
            reorder("nchw-to-blocked", (8, 64, 56, 56), "f32", NCHW, BLOCKED),
            reorder("image-to-planar", (8, 3, 224, 224), "u8", NHWC, NCHW)
            .to("f32")
            .scaled(1 / 255),
            reorder("transpose-4096", (4096, 4096), "f32", "ab", "ba"),
            reorder("pack-weights", (512, 512, 3, 3), "f32", NCHW, "ABcd16b16a"),
            reorder("quantize-s8", (8, 256, 28, 28), "f32", NCHW, NHWC).to("s8").scaled(20.0),
        ],
    }
)

HARD_GROUPS = ("narrow", "mixed", "reorder")
"""Where the peers fall far short of a flat copy. These are also summarised together."""
