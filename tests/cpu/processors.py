"""The processors that this machine can stand in for."""

import random

from primitives.engines.cpu import native
from primitives.engines.cpu.engine import CpuEngine
from primitives.engines.cpu.schedule.processor import Processor, detect

#: Caches that a small tensor outgrows, so that it goes by many tiles and streams.
TINY = 2 << 10, 4 << 10, 8 << 10


def any_of(candidates):
    """The same one for the same candidates, whatever it costs."""
    return random.Random(str(candidates[0].cost)).choice(candidates)


#: For each instruction set: this machine's caches, tiny ones, and either with any candidate.
ENGINES = {
    isa: [
        CpuEngine(processor=processor, choose=choose)
        for choose in (None, any_of)
        for processor in (detect()._replace(isa=isa), Processor(isa, *TINY))
    ]
    for isa in native.ISAS
}
