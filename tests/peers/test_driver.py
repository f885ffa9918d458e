"""What all peers share, and ONNX Runtime's three providers."""

import json
import time
from functools import partial

import onnx
import pytest
import timing
from job import Engine, Stream

# Makes the real ONNX Runtime claim NVIDIA's providers, and notes the options that they are given.
MOCK_PROVIDERS = """
import json, os, pathlib, onnxruntime as ort
Session, from_numpy = ort.InferenceSession, ort.OrtValue.ortvalue_from_numpy

def session(model, options, providers):
    with pathlib.Path(__file__).with_name("sessions").open("a") as notes:
        print(json.dumps([dict(providers), os.environ.get("NVIDIA_TF32_OVERRIDE")]), file=notes)
    if providers[0][1].get("enable_cuda_graph") == "1":
        raise RuntimeError("a node is on the CPU")
    real = Session(model, options)
    if "MOCK_WITHOUT_LIBRARIES" not in os.environ:
        real.get_providers = lambda: [name for name, _ in providers]
    return real

ort.InferenceSession, ort.preload_dlls = session, lambda: None
ort.get_available_providers = lambda: ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
ort.OrtValue.ortvalue_from_numpy = lambda array, *_: from_numpy(array.copy())
"""


@pytest.fixture
def sessions(on_path):
    (on_path / "sitecustomize.py").write_text(MOCK_PROVIDERS)
    return lambda: [json.loads(line) for line in (on_path / "sessions").read_text().splitlines()]


def test_each_stream_is_timed_and_the_weights_are_no_inputs(small, tmp_path):
    greeting, first, second = small.ask("ort", timed=[2, 1], streams=3, precision="fp16")
    assert (greeting["precision"], len(first["seconds"]), len(second["seconds"])) == ("fp32", 6, 3)
    assert small.error() < 1e-6
    (converted,) = tmp_path.glob("cache/peers-1/*/model.onnx")
    onnx.checker.check_model(converted, full_check=True)
    assert [port.name for port in onnx.load(converted).graph.input] == ["x", "keep"]
    (start,) = small.ask("ort", "first-run")
    assert 0 < start["baseline_bytes"] < start["peak_bytes"]


def test_a_conversion_is_kept_until_the_weights_change(small, tmp_path):
    made = small.ask("ort")[0]["prepare_ms"]
    assert small.ask("ort")[0]["prepare_ms"] == made
    (tmp_path / "weights").write_bytes(bytes((tmp_path / "weights").stat().st_size))
    small.ask("ort")
    assert small.error() == 1


def test_a_cache_that_cannot_be_written_is_done_without(small, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert "version" in small.ask("ort")[0]


def test_the_cuda_provider_gets_a_model_in_fp16_and_does_without_a_graph_if_it_must(sessions, small):
    greeting, turn = small.ask("ort", timed=[2], device="cuda", precision="fp16")
    assert greeting["precision"] == "fp16"
    assert 1e-5 < small.error() < 1e-2
    assert list(turn["device"]) == ["upload", "compute", "download"]
    tried = [providers["CUDAExecutionProvider"] for providers, _ in sessions()]
    assert [each["enable_cuda_graph"] + each["prefer_nhwc"] for each in tried[:4]] == ["10", "11", "00", "01"]
    assert "CUDA graph" not in greeting["settings"]


def test_the_tensorrt_provider_has_tf32_off_for_fp32(sessions, small):
    assert small.ask("ort-trt", device="cuda")[0]["precision"] == "fp32"
    assert small.error() < 1e-6
    for providers, override in sessions():
        assert (override, providers["CUDAExecutionProvider"]["use_tf32"]) == ("0", "0")
        assert "trt_fp16_enable" not in providers["TensorrtExecutionProvider"]


def test_a_provider_that_falls_back_to_the_cpu_is_missing(sessions, small, monkeypatch):
    monkeypatch.setenv("MOCK_WITHOUT_LIBRARIES", "1")
    (answer,) = small.ask("ort", device="cuda", streams=2)
    assert "does not load" in answer["missing"]
    assert "-m pip install 'onnxruntime-gpu" in answer["install"]


@pytest.mark.parametrize("peer", ["ncnn", "openvino", "torch-compile", "tract", "tvm-tuned"])
def test_a_missing_peer_says_how_to_install_it(peer, small, on_path):
    package = peer.split("-")[0]
    (on_path / f"{package}.py").write_text("raise ImportError('not here')")
    (answer,) = small.ask(peer)
    assert answer["missing"] == "not here"
    assert package in answer["install"].partition(" -m pip install ")[2]


def test_the_fastest_form_that_works_is_chosen(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def form(seconds):
        def run():
            now[0] += seconds

        return partial(Engine, "1", "fp32", "", partial(Stream, run))

    assert timing.fastest([form(3), form("broken"), form(1), form(2)]) == 2
    assert timing.fastest([form(1), form(0.99)]) == 0
    with pytest.raises(TypeError):
        timing.fastest([form("broken"), form(None)])
