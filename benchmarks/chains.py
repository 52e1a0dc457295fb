"""Chains of moves from models and input pipelines, each written once for NumPy and PyTorch."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)

NUMPY = SimpleNamespace(
    permute=np.transpose,
    cat=np.concatenate,
    stack=np.stack,
    roll=np.roll,
    flip=np.flip,
    expand=np.broadcast_to,
    block=np.block,
    reflect=lambda x, n: np.pad(x, [(0, 0), (0, 0), (n, n), (n, n)], "reflect"),
    f32=lambda x: x.astype(np.float32),
    mean=MEAN,
    std=STD,
)


def for_torch(torch: Any) -> SimpleNamespace:
    return SimpleNamespace(
        permute=torch.permute,
        cat=torch.cat,
        stack=torch.stack,
        roll=torch.roll,
        flip=torch.flip,
        expand=torch.broadcast_to,
        block=lambda rows: torch.cat([torch.cat(row, -1) for row in rows], -2),
        reflect=lambda x, n: torch.nn.functional.pad(x, (n,) * 4, "reflect"),
        f32=lambda x: x.float(),
        mean=torch.from_numpy(MEAN),
        std=torch.from_numpy(STD),
    )


def split_heads(xp: Any, x: Any) -> Any:
    b, n, c = x.shape
    return xp.permute(x.reshape(b, n, c // 64, 64), (0, 2, 1, 3))


def merge_heads(xp: Any, x: Any) -> Any:
    b, _, n, _ = x.shape
    return xp.permute(x, (0, 2, 1, 3)).reshape(b, n, -1)


def repeat_kv(xp: Any, x: Any) -> Any:
    b, h, n, d = x.shape
    return xp.expand(x[:, :, None], (b, h, 4, n, d)).reshape(b, 4 * h, n, d)


def rotate_half(xp: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    return xp.cat([-x[..., half:], x[..., :half]], -1)


def rotate_pairs(xp: Any, x: Any) -> Any:
    return xp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)


def swin_windows(xp: Any, x: Any) -> Any:
    b, h, w, c = x.shape
    tiles = xp.roll(x, (-3, -3), (1, 2)).reshape(b, h // 7, 7, w // 7, 7, c)
    return xp.permute(tiles, (0, 1, 3, 2, 4, 5)).reshape(b, -1, 49, c)


def swin_inverse(xp: Any, x: Any) -> Any:
    b, windows, _, c = x.shape
    n = round(windows**0.5)
    tiles = xp.permute(x.reshape(b, n, n, 7, 7, c), (0, 1, 3, 2, 4, 5))
    return xp.roll(tiles.reshape(b, 7 * n, 7 * n, c), (3, 3), (1, 2))


def patchify(xp: Any, x: Any) -> Any:
    b, c, h, w = x.shape
    tiles = x.reshape(b, c, h // 16, 16, w // 16, 16)
    return xp.permute(tiles, (0, 2, 4, 3, 5, 1)).reshape(b, -1, 256 * c)


def pixel_shuffle(xp: Any, x: Any) -> Any:
    b, c, h, w = x.shape
    return xp.permute(x.reshape(b, c // 4, 2, 2, h, w), (0, 1, 4, 2, 5, 3)).reshape(
        b, -1, 2 * h, 2 * w
    )


def focus(xp: Any, x: Any) -> Any:
    return xp.cat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1)


def channel_shuffle(xp: Any, x: Any, y: Any) -> Any:
    b, c, h, w = (both := xp.cat([x, y], 1)).shape
    return xp.permute(both.reshape(b, 2, c // 2, h, w), (0, 2, 1, 3, 4)).reshape(b, c, h, w)


def block(xp: Any, x: Any, y: Any) -> Any:
    return xp.block([[x, y], [xp.permute(y, (1, 0)), x]])


def reflect_pad(xp: Any, x: Any) -> Any:
    return xp.permute(xp.reflect(x, 3), (0, 2, 3, 1))


def normalise(xp: Any, image: Any) -> Any:
    crop = xp.f32(xp.flip(image[16:-16, 16:-16], (1, 2)))
    return xp.permute((crop / 255 - xp.mean) / xp.std, (2, 0, 1))


class Case(NamedTuple):
    function: Callable[..., Any]
    dtype: str
    shapes: list[tuple[int, ...]]

    def arrays(self) -> list[Any]:
        rng = np.random.default_rng(0)
        return [rng.integers(0, 256, shape).astype(self.dtype) for shape in self.shapes]


#: Results of 1 to 16 MB.
CASES = [
    Case(split_heads, "f2", [(4, 512, 768)]),
    Case(merge_heads, "f4", [(2, 12, 384, 64)]),
    Case(repeat_kv, "f2", [(1, 8, 1024, 128)]),
    Case(rotate_half, "f4", [(1, 32, 256, 128)]),
    Case(rotate_pairs, "f4", [(1, 16, 512, 64)]),
    Case(swin_windows, "f4", [(4, 56, 56, 96)]),
    Case(swin_inverse, "f4", [(8, 16, 49, 192)]),
    Case(patchify, "f4", [(8, 3, 224, 224)]),
    Case(pixel_shuffle, "f4", [(1, 12, 270, 480)]),
    Case(focus, "f4", [(1, 3, 640, 640)]),
    Case(channel_shuffle, "f4", [(8, 58, 28, 28)] * 2),
    Case(block, "f4", [(600, 600)] * 2),
    Case(reflect_pad, "f4", [(2, 64, 80, 80)]),
    Case(normalise, "u1", [(544, 544, 3)]),
]
