"""A device engine that runs the CUDA engine's tables and kernel source on the host.

It is there to check alignment, which the SYCL engine's CPU device forgives. It says nothing of
the CUDA driver.
"""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

from memory.interop.buffers import address_of, allocate
from primitives.engines.device.backend import Allocation, pointer
from primitives.engines.device.engine import DeviceEngine
from primitives.engines.device.source import VARIANTS, kernel_source
from primitives.engines.device.streams import DeviceStream

_FLAGS = "-std=c++20 -O1 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fsanitize=alignment"


def build_kernel(folder, indexed):
    """The path of a library with the last variant, which can do what all the others do."""
    header, name = Path(__file__).with_name("host.hpp"), folder / ("plain", "indexed")[indexed]
    source = f"{header.read_text()}\n{kernel_source(VARIANTS[-1], (), indexed)}\nDEFINE_LAUNCH()"
    # Linked apart, so that the header's handler takes the place of the sanitizer's library.
    compile_ = ["g++", *_FLAGS.split(), "-c", "-x", "c++", "-", "-o", f"{name}.o"]
    subprocess.run(compile_, input=source, text=True, check=True)
    subprocess.run(["g++", "-shared", f"{name}.o", "-o", f"{name}.so"], check=True)
    return f"{name}.so"


class _Now(DeviceStream):
    """A stream whose work has always ended."""

    def _synchronize(self):
        pass

    def _follow(self, events):
        pass

    def _record(self, spare):
        return SimpleNamespace(has_passed=lambda: True, wait=lambda: None)


class HostEngine(DeviceEngine):
    name = "host"
    capacities = (4096, 32760)

    def __init__(self, folder):
        super().__init__(0)
        self._folder, self._runs = folder, {}

    def _program(self, variant, indexed=False):
        if indexed not in self._runs:
            self._runs[indexed] = self._build(indexed)
        return self._runs[indexed]

    def _new_stream(self):
        return _Now(self.device, 0, self._ledger)

    _default_stream = _new_stream
    _wrap = _fence = None

    def _allocate(self, nbytes, zeroed):
        buffer = allocate(nbytes, zeroed=zeroed)
        return Allocation(address_of(buffer), buffer)

    def _copy(self, dst, src, nbytes, on):
        ctypes.memmove(pointer(dst), pointer(src), nbytes)

    def _build(self, indexed):
        run = ctypes.CDLL(build_kernel(self._folder, indexed)).launch
        run.argtypes, run.restype = (ctypes.c_void_p, ctypes.c_uint32), ctypes.c_char_p
        return run

    def _launcher(self, program, table, blocks, on):
        def launch():
            fault = program(table.buffer_info()[0], blocks)
            assert not fault, fault.decode()

        return launch
