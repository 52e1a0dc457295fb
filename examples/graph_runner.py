"""A small graph runner that plans a DenseNet's and a U-Net's moves once, in one arena.

Wherever a tensor has a window in the concat that consumes it, its layer writes it there, and the
concat has nothing left to do. The whole graph is one sequence, which Python, C and Numba each call.
A scale and a shift for each channel stand in for the convolutions.
"""

import ctypes
import os
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from memory import Memory, MemoryDesc, Quantization, Scratchpad
from primitives import ConcatDesc, ReorderDesc, sequence


class Node(NamedTuple):
    """A tensor, and the layer that makes it."""

    dims: tuple[int, ...]
    layer: str = "input"
    inputs: tuple[int, ...] = ()
    affine: Quantization | None = None
    layout: str = "nchw"


class Graph:
    """Nodes in the order of execution. The first is the input, and the last is the output."""

    def __init__(self, dims):
        self.nodes, self._rng = [Node(dims)], np.random.default_rng(0)

    def norm(self, x, channels):
        """The last channels of `x`, each shifted and scaled."""
        n, _, h, w = self.nodes[x].dims
        scales, shifts = (
            self._rng.choice([-1, 0.5, 2], channels),
            self._rng.integers(1, 4, channels),
        )
        return self._add(Node((n, channels, h, w), "norm", (x,), Quantization(scales, shifts, 1)))

    def pool(self, x):
        n, c, h, w = self.nodes[x].dims
        return self._add(Node((n, c, h // 2, w // 2), "pool", (x,)))

    def upsample(self, x):
        n, c, h, w = self.nodes[x].dims
        return self._add(Node((n, c, 2 * h, 2 * w), "upsample", (x,)))

    def concat(self, *xs, layout="nchw"):
        n, _, h, w = self.nodes[xs[0]].dims
        channels = sum(self.nodes[x].dims[1] for x in xs)
        return self._add(Node((n, channels, h, w), "concat", xs, None, layout))

    def _add(self, node):
        self.nodes.append(node)
        return len(self.nodes) - 1


def views(node, x, out):
    """The view of its input that a layer reads, and the view of its output that it writes."""
    n, c, h, w = x.shape
    if node.layer == "upsample":
        pixels = n, c, h, 2, w, 2
        return np.broadcast_to(x[:, :, :, None, :, None], pixels), out.reshape(pixels, copy=False)
    return (x[:, :, ::2, ::2] if node.layer == "pool" else x[:, c - node.dims[1] :]), out


def densenet(layers=6, growth=12):
    """Each layer's output joins all that came before, so the windows nest."""
    graph = Graph((4, 24, 32, 32))
    x = graph.norm(0, 24)
    for _ in range(layers):
        x = graph.concat(x, graph.norm(x, growth))
    return graph


def unet(widths=(64, 32, 16)):
    """The skips wait in the decoder's concats. The result goes out in blocks of 16 channels."""
    graph, x, skips = Graph((4, widths[0], 64, 64)), 0, []
    for width in widths:
        skips.append(graph.norm(x, width))
        x = graph.pool(skips[-1])
    for skip, width in zip(skips[::-1], widths[::-1], strict=True):
        x = graph.norm(graph.concat(skip, graph.upsample(x)), width + 8)
    graph.concat(graph.norm(x, 5), skips[0], layout="nChw16c")
    return graph


class Runner:
    """Plans once. A run is one native call, and allocates no tensor."""

    def __init__(self, graph):
        nodes = graph.nodes
        descs = [MemoryDesc(node.dims, "f32", node.layout) for node in nodes]
        owners = list(range(len(nodes)))
        joins = [i for i, node in enumerate(nodes) if node.layer == "concat"]

        def describe(i):
            return ConcatDesc([descs[x] for x in nodes[i].inputs], 1, descs[i])

        # Backwards, so that a concat knows its own place before it houses its sources.
        for i in reversed(joins):
            for x, image in zip(nodes[i].inputs, describe(i).src_images, strict=True):
                # A tensor has one home, and the layers' views cannot be blocked.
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

        steps, self.nbytes_joined, self.nbytes_moved = [], 0, 0
        for i, node in list(enumerate(nodes))[1:]:
            srcs = [tensors[x] for x in node.inputs]
            if node.layer == "concat":
                steps.append(concats[i].build().bind(srcs, tensors[i], scratchpad=slots["scratch"]))
                self.nbytes_joined += concats[i].plan.nbytes
                self.nbytes_moved += steps[-1].nbytes_moved
            else:
                sides = views(node, np.asarray(srcs[0]), np.asarray(tensors[i]))
                layer = ReorderDesc(*map(MemoryDesc.from_array, sides), src_quant=node.affine)
                steps.append(layer.init().build().bind(*sides))
        self.run = sequence(steps)
        self.input, self.output = np.asarray(tensors[0]), tensors[-1]


def run_plainly(graph, x):
    """A new array for every tensor, and `np.concatenate` for every concat."""
    values = [x]
    for node in graph.nodes[1:]:
        inputs = [values[i] for i in node.inputs]
        if node.layer == "concat":
            values.append(np.concatenate(inputs, 1))
            continue
        values.append(np.empty(node.dims, np.float32))
        read, written = views(node, inputs[0], values[-1])
        if affine := node.affine:
            shift, scale = (np.reshape(v, (-1, 1, 1)) for v in (affine.zero_point, affine.scale))
            read = (read - shift) * scale
        written[...] = read
    return values[-1]


def c_program(*flags):
    """`run_on_a_thread` of graph_runner.c. Being a PyDLL's, it keeps the GIL while it waits."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "graph_runner.so"), Path(__file__).with_suffix(".c")
        compiler = os.environ.get("CC", "cc")
        subprocess.run(
            [compiler, "-shared", "-fPIC", "-pthread", *flags, source, "-o", library], check=True
        )
        program = ctypes.PyDLL(library).run_on_a_thread
    program.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int
    return program


def callers(program, bound):
    """Ways to run a bound call. Those that go through C return its status."""
    function, context = bound.c_call()
    yield "Python", bound
    yield "C", lambda: program(function, context, 1)
    if find_spec("numba"):
        import numba

        @numba.njit(nogil=True)
        def compiled(context):
            return function(context, 0)

        yield "Numba", lambda: compiled(context)


def main():
    rng, program = np.random.default_rng(1), c_program()
    for name, graph in ("DenseNet", densenet()), ("U-Net", unet()):
        runner = Runner(graph)
        desc = runner.output.desc
        unpack = ReorderDesc(desc, MemoryDesc(desc.dims, "f32")).init().build()
        ways = dict(callers(program, runner.run))
        for run in ways.values():
            # Small integers and powers of two are exact, in f32 and in NumPy's f64 alike.
            runner.input[...] = x = rng.integers(0, 4, graph.nodes[0].dims).astype(np.float32)
            if status := run():
                raise RuntimeError(f"the call from C returned {status}")
            np.testing.assert_array_equal(unpack.execute(runner.output), run_plainly(graph, x))
        saved = runner.nbytes_joined - runner.nbytes_moved
        print(
            f"{name}: matches NumPy from {', '.join(ways)}, "
            f"in one arena of {runner.arena.desc.nbytes:,} bytes. "
            f"Not moved: {saved:,} of its concats' {runner.nbytes_joined:,} bytes."
        )


if __name__ == "__main__":
    main()
