"""The operators inside `onnx.reference`, and ONNX's node tests through `fuse`."""

import importlib

import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("onnx")

from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from primitives import cache, fuse
from primitives.integrations.onnx import OPS
from tests.model import assert_same

X = np.arange(42, dtype=np.float32).reshape(6, 7)


def node_cases(op_type, least=6):
    """Importing an operator's module generates its cases. Collecting all of them would be slow."""
    importlib.import_module(f"onnx.backend.test.case.node.{op_type.lower()}")
    generated = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    cases = [c for c in generated if [n.op_type for n in c.model.graph.node] == [op_type]]
    assert len(cases) >= least
    return cases


def evaluator(op_type, n_inputs=1, n_outputs=1, opset=21, new_ops=OPS, **attributes):
    inputs, outputs = [f"x{i}" for i in range(n_inputs)], [f"y{i}" for i in range(n_outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, inputs, outputs, **attributes)],
        op_type,
        [helper.make_empty_tensor_value_info(name) for name in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return ReferenceEvaluator(model, new_ops=new_ops)


def run(session, *inputs):
    return session.run(None, dict(zip(session.input_names, inputs, strict=True)))


def as_array(x):
    return numpy_helper.to_array(x) if isinstance(x, TensorProto) else x


@pytest.mark.parametrize(
    "case", [case for op in OPS for case in node_cases(op.__name__, 4)], ids=lambda case: case.name
)
def test_node_case(case):
    session = ReferenceEvaluator(case.model, new_ops=OPS)
    assert type(session.rt_nodes_[0]) in OPS
    for inputs, outputs in case.data_sets:
        for got, expected in zip(run(session, *map(as_array, inputs)), outputs, strict=True):
            assert_same(got, as_array(expected))


@pytest.mark.parametrize(
    ("opset", "inputs", "attributes", "cuts"),
    [
        (2, [], {"split": [1, 0, 6]}, [1, 1]),
        (11, [], {"split": [4, 2, 1]}, [4, 6]),
        (13, [np.array([2, 2, 3])], {}, [2, 4]),
        (18, [np.array([5, 1, 1])], {}, [5, 6]),
        (18, [], {"num_outputs": 3}, [3, 6]),
        (18, [], {"num_outputs": 5}, [2, 4, 6, 7]),
    ],
)
def test_split_takes_each_of_its_forms(opset, inputs, attributes, cuts):
    session = evaluator("Split", 1 + len(inputs), len(cuts) + 1, opset, axis=-1, **attributes)
    for got, expected in zip(run(session, X, *inputs), np.split(X, cuts, 1), strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize(
    "dtype",
    [bool, np.complex128, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz, ml_dtypes.int4, str, "O"],
)
def test_every_element_type_moves_from_any_strides(dtype):
    x = (X % 5).astype(str if dtype == "O" else dtype).astype(dtype)[::-1].T
    for op_type, inputs, n_outputs, attributes in [
        ("Concat", [x, x[:, ::2]], 1, {"axis": 1}),
        ("Split", [x], 3, {"axis": 1, "num_outputs": 3}),
        ("Transpose", [x], 1, {}),
    ]:
        ours, stock = (
            run(evaluator(op_type, len(inputs), n_outputs, new_ops=ops, **attributes), *inputs)
            for ops in (OPS, None)
        )
        for got, expected in zip(ours, stock, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
            assert got.flags.c_contiguous


def test_a_scalar_is_its_own_transpose():
    assert run(evaluator("Transpose"), np.array(3.0)) == [3.0]


def test_a_node_plans_only_when_its_problem_changes():
    session = evaluator("Split", 2, 2)
    cache.clear()
    for x, cut, plans in [(X, 1, 1), (X + 1, 1, 1), (X, 4, 2), (X[::-1], 4, 3), (-X[::-1], 4, 4)]:
        head, tail = run(session, x, np.array([cut, 6 - cut]))
        assert_same(head, x[:cut])
        assert_same(tail, x[cut:])
        assert cache.info().hits + cache.info().misses == plans


@pytest.mark.parametrize(
    ("op_type", "inputs", "n_outputs", "attributes", "message"),
    [
        ("Concat", [X, X.T], 1, {"axis": 0}, "source 1 has size 6 in dim 1"),
        ("Concat", [X, X.view(np.int32)], 1, {"axis": 0}, "input 1 is int32"),
        ("Concat", [np.array(1.0)], 1, {"axis": 0}, "input 0 is a scalar"),
        ("Concat", [X], 1, {"axis": 2}, "axis 2 is out of bounds"),
        ("Split", [X, np.array([1, 2])], 2, {}, "add up to 3"),
        ("Split", [X, np.array([6])], 2, {}, "split has 1 sizes, but the node has 2"),
        ("Split", [X], 2, {"num_outputs": 3}, "num_outputs is 3"),
        ("Transpose", [X], 1, {"perm": [0, 0]}, "repeated axis"),
    ],
)
def test_a_bad_node_is_refused(op_type, inputs, n_outputs, attributes, message):
    with pytest.raises(ValueError, match=message):
        run(evaluator(op_type, len(inputs), n_outputs, **attributes), *inputs)


def _pad(x, pads, value=0, axes=None, *, mode=b"constant"):
    widths = np.zeros((x.ndim, 2), int)
    widths[range(x.ndim) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    cuts, widths = np.maximum(-widths, 0), np.maximum(widths, 0)

    def cropped(x):
        return x[*[slice(a, max(n - b, 0)) for (a, b), n in zip(cuts, x.shape, strict=True)]]

    if mode == b"constant":  # A negative width may cut into the other side's border.
        return cropped(np.pad(x, widths, constant_values=value))
    return np.pad(cropped(x), widths, mode.decode())


def _slice(x, starts, ends, axes=None, steps=None):
    key = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        key[axis] = slice(starts[i], ends[i], steps and steps[i])
    return x[tuple(key)]


def _depth_to_space(x, *, blocksize, mode=b"DCR"):
    (n, _, h, w), k = x.shape, blocksize
    if mode == b"DCR":
        return x.reshape(n, k, k, -1, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, -1, h * k, w * k)
    return x.reshape(n, -1, k, k, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, -1, h * k, w * k)


def _space_to_depth(x, *, blocksize, mode=b"DCR"):
    (n, c, h, w), k = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == b"DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // k, k, w // k, k).transpose(order).reshape(n, -1, h // k, w // k)


IN_NUMPY = {
    "Pad": _pad,
    "Slice": _slice,
    "Tile": np.tile,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}


@pytest.mark.parametrize(
    "case", [case for name in IN_NUMPY for case in node_cases(name, 2)], ids=lambda case: case.name
)
def test_node_case_through_fuse(case):
    (node,) = case.model.graph.node
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    for (x, *rest), (expected,) in case.data_sets:
        given = iter(rest)  # An input with no name is left out.
        constants = [as_array(next(given)).tolist() if name else None for name in node.input[1:]]
        got = fuse(IN_NUMPY[node.op_type])(as_array(x), *constants, **attributes)
        assert_same(got, as_array(expected))
