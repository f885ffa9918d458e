"""The TensorRT peer, on a mock of each version of trtexec."""

import sys
from pathlib import Path

import pytest


@pytest.fixture
def trtexec(on_path, monkeypatch):
    """Installs a version, and gives a function for the builds that it has been asked for."""

    def install(version):
        (on_path / "trtexec").write_text(
            f"#!{sys.executable}\n{Path(__file__).with_name('mock_trtexec.py').read_text()}"
        )
        (on_path / "trtexec").chmod(0o755)
        monkeypatch.setenv("MOCK_TRTEXEC", version)
        return lambda: [line.split()[2:] for line in (on_path / "calls").read_text().splitlines() if "--onnx" in line]

    return install


@pytest.mark.parametrize(
    ("version", "precision", "build"),
    [
        ("7.2.3", "fp32", "--noTF32 --explicitBatch --workspace=4096 --buildOnly"),
        ("8.2.5", "fp16", "--fp16 --explicitBatch --workspace=4096 --buildOnly"),
        ("8.6.1", "tf32", "--explicitBatch --builderOptimizationLevel=5 --skipInference"),
        ("9.3.0", "bf16", "--bf16 --explicitBatch --builderOptimizationLevel=5 --skipInference"),
        ("10.13.2", "fp32", "--noTF32 --builderOptimizationLevel=5 --skipInference"),
        ("11.0.0", "fp16", "--builderOptimizationLevel=5 --skipInference"),
    ],
)
def test_each_version_is_built_checked_and_timed_fairly(version, precision, build, trtexec, small):
    builds = trtexec(version)
    greeting, turn = small.ask("trt", timed=[3], device="cuda", precision=precision, streams=2)
    assert (greeting["version"], greeting["precision"]) == ("7" if version == "7.2.3" else version, precision)
    assert builds() == [build.split()]
    # Only version 11 is handed a model in fp16.
    assert 1e-5 < small.error() < 1e-2 if version == "11.0.0" else small.error() < 1e-6
    assert turn["seconds"] == pytest.approx([3.75e-3] * 6)
    assert turn["wall_seconds"] == pytest.approx(6 * 3.75e-3)
    for phase, milliseconds in {"enqueue": 0.125, "upload": 0.5, "compute": 2, "download": 0.25}.items():
        assert turn["device"][phase] == pytest.approx([milliseconds / 1e3] * 6)


def test_the_engine_is_built_once_and_that_is_no_part_of_its_load(trtexec, small):
    builds = trtexec("10.2.0")
    (greeting,) = small.ask("trt")
    (start,) = small.ask("trt", "first-run")
    assert (greeting["device"], start["load_ms"], len(builds())) == ("cuda", 250, 1)
    assert greeting["prepare_ms"] > 0


def test_a_failed_build_says_why_and_is_not_cached(trtexec, small, monkeypatch, tmp_path):
    trtexec("10.2.0")
    monkeypatch.setenv("MOCK_TRTEXEC_FAILS", "1")
    assert small.ask("trt") == [{"failed": "trtexec ended with status 1: [E] No importer for this operator"}]
    assert not list(tmp_path.glob("cache/*/*"))
