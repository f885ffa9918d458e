"""Loading, describing and running, with ONNX Runtime as the judge where it has an opinion."""

import dataclasses
import logging
import queue
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx
import onnxruntime
import pytest

import rtvm
from rtvm import errors


def assert_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-5 * np.abs(other).max(), strict=True)


def test_every_kind_of_source_gives_onnx_runtimes_results(net, x):
    expected = onnxruntime.InferenceSession(net).run(None, {"x": x})
    module = rtvm.compile(net)
    for source in [str(net), net, net.read_bytes(), module, module.read_bytes()]:
        assert_close(rtvm.InferenceSession(source).run(None, {"x": x}), expected)


def test_outputs_come_in_the_order_asked_for(net, x):
    session = rtvm.InferenceSession(net)
    y, mean = session.run([], MappingProxyType({"x": x}))
    first, second, third = session.run(("mean", "y", "y"), input_feed={"x": x})
    assert_close([first, second, third], [mean, y, y])
    assert not np.shares_memory(second, third)


def test_a_model_and_its_module_are_described_as_by_onnx_runtime(model):
    text = "(float[N,?,3] x, int64 k, bool[2] b) => (float[M,?,3] y, int64 l, bool[2] c) {"
    proto = onnx.load_from_string(model(text + "y = Relu (x) l = Neg (k) c = Not (b) }"))
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "maker", "org.example", "about", 7
    proto.graph.doc_string = "about the graph"
    onnx.helper.set_model_props(proto, {"labels": "a\nb"})
    onnx.save(proto, "described.onnx")
    theirs = onnxruntime.InferenceSession("described.onnx")
    for source in ["described.onnx", rtvm.compile("described.onnx")]:
        ours = rtvm.InferenceSession(source)
        for ports in ["get_inputs", "get_outputs"]:
            assert list(map(str, getattr(ours, ports)())) == list(map(str, getattr(theirs, ports)()))
        for name, value in dataclasses.asdict(ours.get_modelmeta()).items():
            assert value == getattr(theirs.get_modelmeta(), name)


def test_options_have_onnx_runtimes_attributes_and_defaults():
    for kind in ["SessionOptions", "RunOptions"]:
        ours, theirs = getattr(rtvm, kind)(), getattr(onnxruntime, kind)()
        for name in [name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))]:
            default = getattr(theirs, name)
            assert getattr(ours, name) == getattr(default, "value", default), name
        with pytest.raises(AttributeError):
            ours.misspelt = 1
    for kind in ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"]:
        members = getattr(onnxruntime, kind).__members__
        assert {member.name: member.value for member in getattr(rtvm, kind)} == {k: int(v) for k, v in members.items()}


@pytest.mark.parametrize("level", rtvm.GraphOptimizationLevel)
def test_code_for_onnx_runtime_runs_as_it_is(net, x, level):
    def use(ort):
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level.name)
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.intra_op_num_threads, options.inter_op_num_threads, options.enable_cpu_mem_arena = 3, 1, False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("batch", 2)
        providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
        session = ort.InferenceSession(net, sess_options=options, providers=providers)
        assert (session.get_providers(), session.get_inputs()[0].shape) == (["CPUExecutionProvider"], [2, 8, 12, 12])
        return session.run(None, {"x": x}, ort.RunOptions())

    assert_close(use(rtvm), use(onnxruntime))


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {}, r"input 'x'.*missing"),
        (None, {"x": np.ones((1, 3), "f"), "z": np.ones(1)}, r"input 'z'.*no such input.*'x'"),
        (None, {"z": [1.0]}, r"input 'z'.*no such input.*'x'"),
        (None, {3: np.ones(1)}, r"name must be a string, not 3"),
        (["q"], {"x": np.ones((1, 3), "f")}, r"output 'q'.*no such output.*'y'"),
        (None, {"x": np.ones((1, 3))}, r"input 'x': expected f32.*but got f64"),
        (None, {"x": np.ones((3, 2)).T}, r"input 'x': expected f32.*but got f64"),
        (None, {"x": np.ones(3, "f")}, r"input 'x'.*rank must be 2"),
        (None, {"x": np.ones((1, 4), "f")}, r"input 'x'.*axis 1 must be 3"),
        (None, {"x": np.array([["a", "b", "c"]])}, r"input 'x': expected tensor\(float\).*str"),
        (None, {"x": np.ones((1, 3), complex)}, r"input 'x'.*complex128"),
        (None, {"x": [[1, 2, 3], [4]]}, r"input 'x'.*list"),
        (None, {"x": [[1, None, 3]]}, r"input 'x'.*no number"),
        (None, {"x": None}, r"input 'x'.*NoneType"),
        (None, np.ones((1, 3), "f"), r"named, as in \{'x': \.\.\.\}, not a ndarray"),
        ({"x": np.ones((1, 3), "f")}, None, r"named, as in"),
        ("y", {"x": np.ones((1, 3), "f")}, r"give \['y'\]"),
    ],
)
def test_a_wrong_run_says_what_is_wrong(relu, outputs, feed, message):
    with pytest.raises(rtvm.capi.onnxruntime_pybind11_state.InvalidArgument, match=message) as raised:
        relu.run(outputs, feed)
    assert isinstance(raised.value, ValueError)


def test_a_wrong_model_raises_onnx_runtimes_exception(model, net):
    Path("cut.rtvm").write_bytes(rtvm.compile(net).read_bytes()[:-9])
    for source, kind, message in [
        ("absent.onnx", errors.NoSuchFile, "absent.onnx"),
        (b"<html>", errors.InvalidProtobuf, "HTML"),
        (net.read_bytes()[:999], errors.InvalidProtobuf, "cut short"),
        ("cut.rtvm", errors.InvalidProtobuf, "cut.rtvm"),
        (model("(float[1] x) => (float[1] y) { y = Invented (x) }"), errors.NotImplemented, "Invented.*'to_y'"),
        (model("(float[2] a, float[3] b) => (float[3] y) { y = Add (a, b) }"), errors.Fail, "'to_y'"),
        (3, TypeError, "not int"),
    ]:
        with pytest.raises(kind, match=message):
            rtvm.InferenceSession(source)
    with pytest.raises(TypeError, match=r"providers=\["):
        rtvm.InferenceSession(net, ["CPUExecutionProvider"])


def test_a_node_that_fails_is_named_and_the_session_goes_on(model):
    session = rtvm.InferenceSession(model("(float[3] x, int64[1] i) => (float[1] y) { y = Gather (x, i) }"))
    with pytest.raises(errors.Fail, match="'to_y'"):
        session.run(None, {"x": [5, 6, 7], "i": [3]})
    assert session.run(None, {"x": [5, 6, 7], "i": [2]})[0] == 7


def test_options_that_would_change_results_are_refused(relu):
    with pytest.raises(NotImplementedError, match="'w'"):
        rtvm.SessionOptions().add_initializer("w", None)
    with pytest.raises(errors.InvalidArgument, match=r"rtvm\.precison"):
        rtvm.SessionOptions().add_session_config_entry("rtvm.precison", "fp16")
    with pytest.raises(errors.Fail, match="terminate"):
        relu.run(None, {"x": [[1, 2, 3]]}, rtvm.RunOptions(terminate=True))


def test_a_provider_that_is_not_available_gives_way_with_a_warning(net, script):
    printed = script(
        """
        print(rtvm.get_available_providers(), rtvm.get_device())
        providers = [("CUDAExecutionProvider", {"device_id": 0}), "CoreMLExecutionProvider"]
        print(rtvm.InferenceSession("net.onnx", providers=providers).get_providers())
        session = rtvm.InferenceSession(rtvm.compile("net.onnx", target="cuda:sm_90"))
        print(session.get_providers(), session.run(None, {"x": np.load("x.npy")})[1].shape)
        """,
        CUDA_VISIBLE_DEVICES="",
        WGPU_BACKEND="none",
        PYTHONUNBUFFERED="1",
    )
    assert [line for line in printed.splitlines() if line[0] == "["] == [
        "['CPUExecutionProvider'] CPU",
        "['CPUExecutionProvider']",
        "['CPUExecutionProvider'] (2, 16, 1, 1)",
    ]
    for warning in ["'CUDAExecutionProvider' is not available", "'CoreMLExecutionProvider' is not", "for a GPU"]:
        assert any(line.startswith("<string>") and warning in line for line in printed.splitlines()), printed
    with pytest.raises(errors.InvalidArgument, match="provider 3"):
        rtvm.InferenceSession(net, providers=[3])


def test_a_precision_comes_from_a_provider_then_an_entry_then_the_environment(net, x, monkeypatch):
    def run(provider=None, entry=None):
        options = rtvm.SessionOptions()
        if entry:
            options.add_session_config_entry("rtvm.precision", entry)
        given = [{"precision": provider} if provider else {}]
        return rtvm.InferenceSession(net, options, ["CPUExecutionProvider"], given).run(["y"], {"x": x})[0].tobytes()

    exact, half, brain = run(), run("fp16"), run("bf16")
    assert len({exact, half, brain}) == 3
    monkeypatch.setenv("RTVM_PRECISION", "bf16")
    assert [run(), run(entry="fp16"), run("fp32", "fp16")] == [brain, half, exact]
    with pytest.raises(errors.InvalidArgument, match="'fp8'"):
        run("fp8")


def test_the_optimised_model_is_a_module_and_never_replaces_the_model(net, x):
    expected = rtvm.InferenceSession(net, rtvm.SessionOptions(optimized_model_filepath="saved")).run(None, {"x": x})
    assert_close(rtvm.InferenceSession("saved").run(None, {"x": x}), expected)
    with pytest.raises(errors.InvalidArgument, match="the model itself"):
        rtvm.InferenceSession(net, rtvm.SessionOptions(optimized_model_filepath="net.onnx"))


@pytest.mark.parametrize(("severity", "told"), [(-1, 1), (3, 0)])
def test_a_notice_is_logged_once_unless_silenced(net, x, monkeypatch, caplog, severity, told):
    monkeypatch.setenv("RTVM_REFERENCE_ONLY", "1")
    with caplog.at_level(logging.WARNING, "rtvm"):
        rtvm.InferenceSession(net, rtvm.SessionOptions(log_severity_level=severity)).run(None, {"x": x})
    assert caplog.text.count("reference operators") == told


def test_run_async_calls_back_with_results_or_the_error(relu):
    answers = queue.Queue()
    relu.run_async(None, {"x": [[-1, 0, 2]]}, lambda *answer: answers.put(answer), "mine")
    (y,), *rest = answers.get(timeout=60)
    assert (y.tolist(), rest) == ([[0, 0, 2]], ["mine", ""])
    relu.run_async(None, {}, lambda *answer: answers.put(answer), None)
    assert "input 'x'" in answers.get(timeout=60)[2]


def test_rtvm_can_take_onnx_runtimes_name(net, script):
    script("""
        rtvm.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime is rtvm and InvalidArgument is rtvm.errors.InvalidArgument
    """)
    with pytest.raises(rtvm.Error, match="already imported"):
        rtvm.replace_onnxruntime()


def test_the_backend_runs_models_and_nodes(net, x):
    outputs = rtvm.backend.prepare(onnx.load(net), intra_op_num_threads=1).run([x])
    assert_close([outputs["y"], outputs[1]], onnxruntime.InferenceSession(net).run(None, {"x": x}))
    assert_close(rtvm.backend.run(net, x), outputs)
    (difference,) = rtvm.backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["c"]), [np.int32([5]), np.int32(2)])
    np.testing.assert_array_equal(difference, np.int32([3]), strict=True)
    assert rtvm.backend.supports_device("CPU") and not rtvm.backend.supports_device("TPU")
    with pytest.raises(errors.InvalidArgument, match=r"\['x'\], and 2"):
        rtvm.backend.run(net, [x, x])
