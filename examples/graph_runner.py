"""A small graph runner that plans a DenseNet's and a U-Net's concats once, in one arena.

Wherever a tensor has a window in the concat that consumes it, its layer writes it there, and the
concat has nothing left to do.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from memory import Memory, MemoryDesc, Scratchpad
from primitives import ConcatDesc, ReorderDesc


class Node(NamedTuple):
    """A tensor and how it is made: by a layer, which writes to `out`, or else by a concat."""

    dims: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    layer: Callable[..., object] | None = None
    layout: str = "nchw"


class Graph:
    """Nodes in the order of execution. The first is the input, and the last is the output."""

    def __init__(self, dims):
        self.nodes, self._rng = [Node(dims)], np.random.default_rng(0)

    def conv(self, x, channels):
        n, c, h, w = self.nodes[x].dims
        weights = self._rng.integers(-1, 2, (channels, c)).astype(np.float32)
        return self._add(Node((n, channels, h, w), (x,), partial(conv_relu6, weights)))

    def pool(self, x):
        n, c, h, w = self.nodes[x].dims
        return self._add(Node((n, c, h // 2, w // 2), (x,), max_pool))

    def upsample(self, x):
        n, c, h, w = self.nodes[x].dims
        return self._add(Node((n, c, 2 * h, 2 * w), (x,), upsample))

    def concat(self, *xs, layout="nchw"):
        n, _, h, w = self.nodes[xs[0]].dims
        return self._add(Node((n, sum(self.nodes[x].dims[1] for x in xs), h, w), xs, None, layout))

    def _add(self, node):
        self.nodes.append(node)
        return len(self.nodes) - 1


def conv_relu6(weights, x, out):
    np.clip(np.einsum("oc,nchw->nohw", weights, x, optimize=True), 0, 6, out=out)


def max_pool(x, out):
    n, c, h, w = out.shape
    x.reshape(n, c, h, 2, w, 2).max(axis=(3, 5), out=out)


def upsample(x, out):
    out[...] = x.repeat(2, axis=2).repeat(2, axis=3)


def densenet(layers=6, growth=12):
    """Each layer's output joins all that came before, so the windows nest."""
    graph = Graph((4, 3, 32, 32))
    x = graph.conv(0, 24)
    for _ in range(layers):
        x = graph.concat(x, graph.conv(x, growth))
    return graph


def unet(widths=(16, 32, 64)):
    """The skips wait in the decoder's concats. The result goes out in blocks of 16 channels."""
    graph, x, skips = Graph((4, 3, 64, 64)), 0, []
    for width in widths:
        skips.append(graph.conv(x, width))
        x = graph.pool(skips[-1])
    for skip, width in zip(skips[::-1], widths[::-1], strict=True):
        x = graph.conv(graph.concat(skip, graph.upsample(x)), width)
    graph.concat(graph.conv(x, 5), skips[0], layout="nChw16c")
    return graph


class Runner:
    """Plans once. A run allocates no tensor, and calls only what is bound already."""

    def __init__(self, graph):
        nodes = graph.nodes
        descs = [MemoryDesc(node.dims, "f32", node.layout) for node in nodes]
        owners = list(range(len(nodes)))
        joins = [i for i, node in enumerate(nodes) if node.inputs and not node.layer]

        def describe(i):
            return ConcatDesc([descs[x] for x in nodes[i].inputs], 1, descs[i])

        # Backwards, so that a concat knows its own place before it houses its sources.
        for i in reversed(joins):
            for x, image in zip(nodes[i].inputs, describe(i).src_images, strict=True):
                # A tensor has one home, and NumPy's layers cannot write blocks.
                if owners[x] == x and image is not None and image.is_plain:
                    descs[x], owners[x] = image, owners[i]
        concats = {i: describe(i).init() for i in joins}

        # The concats run one after another, so they share one scratchpad.
        bookings = Scratchpad()
        bookings.book("scratch", max(pd.scratchpad.nbytes for pd in concats.values()))
        for owner in sorted(set(owners)):
            bookings.book(f"tensor {owner}", descs[owner].nbytes)
        self.arena = Memory(MemoryDesc((bookings.nbytes,), "u8"))
        slots = bookings.grant(self.arena)
        tensors = [slots[f"tensor {i}"].view(desc) for i, desc in zip(owners, descs, strict=True)]

        self.steps, self.nbytes_joined, self.nbytes_moved = [], 0, 0
        for i, node in list(enumerate(nodes))[1:]:
            srcs = [tensors[x] for x in node.inputs]
            if node.layer:
                self.steps.append(partial(node.layer, *map(np.asarray, [*srcs, tensors[i]])))
            else:
                bound = concats[i].build().bind(srcs, tensors[i], scratchpad=slots["scratch"])
                self.steps.append(bound)
                self.nbytes_joined += concats[i].plan.nbytes
                self.nbytes_moved += bound.nbytes_moved
        self.input, self.output = np.asarray(tensors[0]), tensors[-1]

    def run(self, x):
        self.input[...] = x
        for step in self.steps:
            step()
        return self.output


def run_plainly(graph, x):
    """A new array for every tensor, and `np.concatenate` for every concat."""
    values = [x]
    for node in graph.nodes[1:]:
        inputs = [values[i] for i in node.inputs]
        values.append(np.empty(node.dims, np.float32) if node.layer else np.concatenate(inputs, 1))
        if node.layer:
            node.layer(*inputs, values[-1])
    return values[-1]


def main():
    rng = np.random.default_rng(1)
    for name, graph in ("DenseNet", densenet()), ("U-Net", unet()):
        runner = Runner(graph)
        desc = runner.output.desc
        unpack = ReorderDesc(desc, MemoryDesc(desc.dims, "f32")).init().build()
        for _ in range(2):
            # Small integers add up exactly, in whatever order the layers sum them.
            x = rng.integers(0, 4, graph.nodes[0].dims).astype(np.float32)
            np.testing.assert_array_equal(unpack.execute(runner.run(x)), run_plainly(graph, x))
        saved = runner.nbytes_joined - runner.nbytes_moved
        print(
            f"{name}: matches NumPy, in one arena of {runner.arena.desc.nbytes:,} bytes. "
            f"Not moved: {saved:,} of its concats' {runner.nbytes_joined:,} bytes."
        )


if __name__ == "__main__":
    main()
