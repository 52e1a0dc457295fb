"""The processors that this machine can stand in for."""

from primitives.engines.cpu import native
from primitives.engines.cpu.engine import CpuEngine
from primitives.engines.cpu.schedule.processor import Processor, detect

#: Caches that a small tensor outgrows, so that it goes by many tiles and streams.
TINY = 2 << 10, 4 << 10, 8 << 10

#: For each instruction set, an engine with this machine's caches and one with tiny ones.
ENGINES = {
    isa: [CpuEngine(processor=p) for p in (detect()._replace(isa=isa), Processor(isa, *TINY))]
    for isa in native.ISAS
}
