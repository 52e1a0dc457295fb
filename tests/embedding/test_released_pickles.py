"""Whatever a release could pickle still loads, equals a new one, and works."""

import functools
import inspect
import io
import pickle

import numpy as np
import pytest

from memory import Memory, MemoryDesc, Scratchpad
from primitives import (
    Bound,
    Call,
    Engine,
    Kernel,
    OpDesc,
    Primitive,
    PrimitiveDesc,
    Stream,
    get_engine,
)
from primitives.plan import Plan
from tests.embedding import pickle_samples as samples
from tests.embedding.pickle_samples import EXPORTED, Loader, counting
from tests.test_api import MODULES, module_of

STORED = samples.stored()
INSTANCES = [name for name in STORED if name not in EXPORTED]
#: The exported values that version 0.1 could not pickle.
NEVER_PICKLED = {"primitives.ParallelFor", "primitives.cache", "primitives.plan"}


def load(name):
    return Loader(io.BytesIO(STORED[name])).load()


def exported(name):
    if framework := MODULES[module_of(name)]:
        pytest.importorskip(framework)
    return samples.resolve(name)


@pytest.fixture(scope="module")
def fresh():
    return samples.instances()


@functools.singledispatch
def observed(value):
    """What a user can tell of a value, by looking at it and by putting it to work."""
    return value, hash(value), repr(value)


@observed.register(tuple)
@observed.register(list)
def _(values):
    return type(values), [observed(value) for value in values]


@observed.register
def _(array: np.ndarray):
    return array.dtype, array.shape, array.tobytes()


@observed.register
def _(error: Exception):
    return error.args, str(error)


@observed.register
def _(desc: MemoryDesc):
    return desc, hash(desc), desc.nbytes, [desc.offset_of(i) for i in np.ndindex(desc.dims)]


@observed.register
def _(memory: Memory):
    return observed(memory.desc), memory.device, memory.buffer[: memory.desc.nbytes].tobytes()


@observed.register
def _(scratchpad: Scratchpad):
    granted = scratchpad.grant(np.zeros(scratchpad.nbytes, np.uint8))
    sizes = {name: memory.desc.nbytes for name, memory in granted.items()}
    return dict(scratchpad), scratchpad.nbytes, scratchpad.alignment, sizes


def written(run, srcs, dsts):
    call = Call([counting(src) for src in srcs], [counting(dst) for dst in dsts])
    run(call)
    return observed(call.dsts)


@observed.register
def _(plan: Plan):
    # Not its steps, since a later version may lower the same problem in another way.
    kernels = [get_engine(name).compile(plan) for name in ("cpu", "reference")]
    results = [written(kernel.run, plan.srcs, plan.dsts) for kernel in kernels]
    return plan.srcs, plan.dsts, plan.nbytes, results


@observed.register
def _(kernel: Kernel):
    return written(kernel.run, kernel.plan.srcs, kernel.plan.dsts)


@observed.register
def _(stream: Stream):
    done = []
    stream.submit(lambda: done.append(stream.device))
    stream.wait()
    return done


@observed.register
def _(engine: Engine):
    return engine, observed(samples.operations()["reorder"].init(engine).build())


@observed.register
def _(op: OpDesc):
    return op, hash(op), observed(op.init().build())


@observed.register
def _(pd: PrimitiveDesc):
    return pd.explain(), observed(pd.build())


@observed.register
def _(primitive: Primitive):
    pd = primitive.pd
    result = written(lambda call: primitive.execute(call.srcs, call.dsts), pd.srcs, pd.dsts)
    return pd.op, pd.name, pd.engine, result


@observed.register
def _(bound: Bound):
    # It owns its copy of the arguments, which only pickling it again brings to light.
    bound()
    buffers = []
    pickle.dumps(bound, protocol=5, buffer_callback=buffers.append)
    return bound.nbytes_moved, {bytes(buffer) for buffer in buffers}


@pytest.mark.parametrize("name", INSTANCES)
def test_a_stored_instance_is_like_a_new_one(name, fresh):
    loaded = load(name)
    assert type(loaded) is type(fresh[name])
    assert observed(loaded) == observed(fresh[name])


def test_a_stored_plan_keeps_its_steps_and_its_scratchpad(fresh):
    loaded, new = load("plan by hand"), fresh["plan by hand"]
    assert observed([loaded.steps, loaded.scratchpad]) == observed([new.steps, new.scratchpad])


def test_a_stored_scratchpad_takes_bookings_unless_it_was_sealed():
    loaded, new = load("scratchpad"), samples.scratchpad()
    for scratchpad in loaded, new:
        scratchpad.book("more", 8)
    assert observed(loaded) == observed(new)
    with pytest.raises(ValueError, match="sealed"):
        load("sealed scratchpad").book("more", 8)


@pytest.mark.parametrize("name", sorted(set(EXPORTED) - NEVER_PICKLED))
def test_a_stored_class_or_function_is_the_exported_one(name):
    now, stored = exported(name), load(name)
    # A list of operators may have grown at its end.
    assert (now[: len(stored)] if isinstance(stored, list) else now) == stored


def test_every_released_class_has_a_stored_instance():
    loaded = [load(name) for name in INSTANCES]
    # The integrations' only classes are ONNX nodes, which their evaluator makes unpicklable.
    names = [name for name in EXPORTED if not MODULES[module_of(name)]]
    classes = [exported(name) for name in names if name not in NEVER_PICKLED]
    classes = [cls for cls in classes if inspect.isclass(cls)]
    assert Plan in classes
    assert [cls for cls in classes if not any(isinstance(x, cls) for x in loaded)] == []


def test_every_sample_is_stored(fresh):
    assert set(fresh) == set(INSTANCES)
