"""Work that waits for the host. What is behind it stays pending, however fast the device is."""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

_KERNEL = r"""
extern "C" __global__ void gate(const volatile int* open, long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (!*open && now - start < nanoseconds);
}
"""


class Gate:
    """Holds a stream back until `open()`. After `seconds` it gives up, so that nothing hangs.

    An engine has one gate at a time: wait for the stream before the next.
    """

    def __init__(self, engine: Any, stream: Any, seconds: float) -> None:
        shut = _shut_cuda if engine.name == "cuda" else _shut_sycl
        self.open, self._passed = shut(engine, stream, seconds)

    @property
    def is_shut(self) -> bool:
        return not self._passed.has_passed()


def _shut_cuda(engine: Any, stream: Any, seconds: float) -> tuple[Callable[[], None], Any]:
    from cuda.bindings import driver

    (kernel, address), context = _kernel_and_flag(engine), engine._context
    flag = ctypes.c_int.from_address(address)
    flag.value = 0
    arguments = (address, int(seconds * 1e9)), (ctypes.c_void_p, ctypes.c_longlong)
    context.call(driver.cuLaunchKernel, kernel, *[1] * 6, 0, stream.handle, arguments, 0)
    return functools.partial(setattr, flag, "value", 1), context.within(stream._record, None)


@functools.cache
def _kernel_and_flag(engine: Any) -> tuple[Any, int]:
    from cuda.bindings import driver

    from primitives.engines.device.cuda import compile_cubin

    call = engine._context.call
    module = call(driver.cuModuleLoadData, compile_cubin(_KERNEL, engine._architecture)[0])
    # With unified addressing, pinned memory has the same address on the device.
    flag = call(driver.cuMemHostAlloc, 4, driver.CU_MEMHOSTALLOC_DEVICEMAP)
    return call(driver.cuModuleGetFunction, module, b"gate"), int(flag)


def _shut_sycl(engine: Any, stream: Any, seconds: float) -> tuple[Callable[[], None], Any]:
    """A kernel could take a processor's only worker, and so hold every queue back.

    So a host task waits. The only one that dpctl offers drops references, hence the finalizer.
    """
    opened = threading.Event()

    class Waiter:
        def __del__(self) -> None:
            opened.wait(seconds)

    stream.handle._submit_keep_args_alive(Waiter(), [])
    return opened.set, stream._record(None)
