import json
import sys

import numpy as np
import pytest

from benches.gpu.__main__ import main
from benches.gpu.cases import Case, require_close
from benches.gpu.report import Results
from benches.process import BenchmarkError, Deadline


def program(path, source):
    path.write_text(f"#!{sys.executable}\nimport json, sys\n{source}")
    path.chmod(0o755)
    return path


def test_a_case_is_named_by_model_precision_and_batch():
    assert Case.parse("resnet18_v2-tf32-b32") == Case("resnet18_v2", "tf32", 32)
    assert Case.parse("yolov6n-int8-b1") == Case("yolov6n", "int8", 1)
    for name in ["resnet18-fp16", "resnet18-fp16-1", "resnet18-fp16-b0", "resnet18-int8-b1", "vgg-fp16-b1"]:
        assert Case.parse(name) is None


@pytest.mark.parametrize("actual", [[1.0, -2.001], [np.nan, -2.0], [1.0]])
def test_a_wrong_output_is_not_timed(actual):
    with pytest.raises(BenchmarkError, match="wrong output"):
        require_close(Case("resnet18", "fp32", 1), np.array(actual, np.float32), np.array([1, -2], np.float32))


def test_targets_are_marked_from_results_that_add_up_over_parts(tmp_path):
    def take(results, case, tuned, milliseconds, *other_rows):
        rows = [{"name": name, "latency_ms": {}, "device_ms": {"compute": ms}} for name, ms in milliseconds.items()]
        (tmp_path / "times.json").write_text(json.dumps({"results": [{"engines": [*rows, *other_rows]}]}))
        results.take_times(Case.parse(case), tmp_path / "times.json", tuned=tuned)

    earlier = Results({"device": "card"}, on_gpu=True)
    take(
        earlier,
        "resnet18-fp16-b1",
        True,
        {"rtvm": 0.25, "rtvm-untuned": 9, "torch": 0.5},
        {"name": "trt", "failed": "no"},
    )
    earlier.save(tmp_path / "results.json")
    results = Results({"device": "card"}, on_gpu=True)
    results.resume(tmp_path / "results.json")
    take(results, "resnet18_v2-fp32-b1", False, {"rtvm": 1.25, "torch": 1.0})
    with pytest.raises(BenchmarkError, match="PyTorch: it sees no GPU"):
        take(results, "resnet50-fp16-b1", True, {"rtvm": 0.1}, {"name": "torch", "missing": "it sees no GPU"})
    results.cases["resnet50-fp16-b1"] = "failed: wrong | output"
    (tmp_path / "wgpu.json").write_text('{"results": [{"engines": [{"name": "rtvm", "device_ms": {"compute": 10}}]}]}')
    results.take_wgpu_time(Case("resnet50", "fp32", 32), tmp_path / "wgpu.json")
    take(results, "resnet50-fp32-b32", True, {"rtvm": 6})
    lines = results.markdown().splitlines()
    for row in [
        "| resnet18-fp16-b1 | rtvm tuned | at least 1.3x | 2.00x | met |",
        "| resnet18-fp16-b1 | rtvm tuned | at most 0.20 ms | 0.250 ms | **missed** |",
        "| resnet18_v2-fp32-b1 | rtvm untuned | at least 1.0x | 0.80x | **missed** |",
        "| resnet50-fp16-b1 | rtvm tuned | at most 0.45 ms |  | **failed** |",
        "| resnet18_v2-fp32-b1 | rtvm tuned | at least 1.3x |  | not measured |",
        "| resnet50-fp32-b32 | rtvm tuned on wgpu, against CUDA | at least 0.5x | 0.60x | met |",
        "| resnet50-fp16-b1 | failed: wrong \\| output |",
    ]:
        assert row in lines
    results.on_gpu = False
    assert "Targets" not in results.markdown()


@pytest.mark.parametrize(
    ("details", "message"),
    [("sm_90, simulated", "the device is a simulation"), ("sm_90", "these checks failed: templates")],
)
def test_nothing_is_timed_on_a_simulation_or_after_a_failed_check(details, message, tmp_path, monkeypatch, capsys):
    answers = {"devices": f"cuda  card  {details}", "inspect": '{"hardware": "card"}', "--version": "rtvm 1"}
    rtvm = program(tmp_path / "rtvm", f"print({answers!r}[sys.argv[1]])")
    parts = ["resnet18-fp16-b1"] + ([] if "simulated" in details else ["templates"])
    monkeypatch.setattr(sys, "argv", ["gpu", str(rtvm), *parts, f"--work={tmp_path}", f"--out={tmp_path}/out"])
    assert main() == 1
    errors = capsys.readouterr().err
    assert message in errors
    assert f"{rtvm} tune" not in errors
    assert f"{rtvm} compile" not in errors


def test_a_command_is_stopped_at_the_deadline():
    with pytest.raises(BenchmarkError, match="ran out of time"):
        Deadline(0.05).run(sys.executable, "-c", "import time; time.sleep(60)")
