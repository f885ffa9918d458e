"""The command that the package carries, and `tune` and `compile`."""

import json
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rtvm
from rtvm import errors


@pytest.fixture
def command(script):
    return lambda *arguments: script(f"sys.argv[1:] = {list(arguments)}; rtvm._command.main()")


def test_the_command_runs_and_has_its_exit_status(net, command, start):
    assert command("--version") == f"rtvm {rtvm.__version__}\n"
    assert "mean" in command("run", "net.onnx")
    assert "first" in command("bench", "net.onnx", "--runs", "2", "--warmup", "1").lower()
    statuses = [start(f"sys.argv[1:] = {line}; rtvm._command.main()").wait() for line in [["run", "absent"], ["walk"]]]
    assert statuses == [1, 2]


def test_a_tuning_reaches_modules_and_sessions(net, command, capsys):
    Path("rtvm.py").write_text("raise ImportError('the worker must not find this file')")
    store = rtvm.tune(net, log="my tuning.db", trials=4, threads=1, shapes={"x": (2, 8, 12, 12)}, verbose=True)
    Path("rtvm.py").unlink()
    assert "4 new trials" in capsys.readouterr().out
    module = rtvm.compile(net, "tuned.rtvm", log=store, threads=1, shapes={"x": (2, 8, 12, 12)})
    assert "my tuning.db" in command("inspect", str(module), "--json")

    def saved(options):
        options.intra_op_num_threads, options.optimized_model_filepath = 1, "saved.rtvm"
        rtvm.InferenceSession(rtvm.compile(net, shapes={"x": (2, 8, 12, 12)}), options)
        return command("inspect", "saved.rtvm", "--json")

    options = rtvm.SessionOptions()
    assert "my tuning.db" not in saved(options)
    options.add_session_config_entry("rtvm.tuning_store", str(store))
    assert "my tuning.db" in saved(options)


def test_a_tuning_takes_runners(net, capsys):
    worker = f"PYTHONPATH='{Path(rtvm.__file__).parents[1]}' '{sys.executable}' -m rtvm worker"
    rtvm.tune(net, trials=2, threads=1, shapes={"x": (2, 8, 12, 12)}, runner=[worker, worker], verbose=True)
    assert "on 2 runners" in capsys.readouterr().err
    with pytest.raises(errors.Fail, match="no such board"):
        rtvm.tune(net, runner="echo no such board >&2; exit 255")


def test_failures_are_exceptions_with_the_commands_words(net, monkeypatch):
    with pytest.raises(errors.InvalidArgument, match="--budgit"):
        rtvm.tune(net, budgit=3)
    with pytest.raises(errors.Fail, match=r"input 'x'.*axis 1"):
        rtvm.compile(net, shapes={"x": [1, 3, 12, 12]})
    with pytest.raises(errors.InvalidArgument, match=r"calibrate.*numpy\.savez"):
        rtvm.compile(net, precision="int8", calibrate={"x": np.ones(3)})
    with pytest.raises(errors.NoSuchFile, match="absent"):
        rtvm.compile("absent.onnx")
    monkeypatch.setenv("RTVM_TUNING_STORE", "absent.db")
    with pytest.raises(errors.Fail, match=r"absent\.db"):
        rtvm.InferenceSession(net)


def test_a_scalar_has_a_shape_too(model):
    Path("scaling.onnx").write_bytes(model("(float[N] x, float s) => (float[N] y) { y = Mul (x, s) }"))
    session = rtvm.InferenceSession(rtvm.compile("scaling.onnx", shapes={"x": [2], "s": ()}))
    assert session.run(None, {"x": [1, 2], "s": 3})[0].tolist() == [3, 6]


def test_ctrl_c_stops_a_tuning_and_keeps_its_trials(net, start, command):
    tuning = start("""
        import os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            rtvm.tune("net.onnx", budget="1h")
        except KeyboardInterrupt:
            print("interrupted; children:", open(f"/proc/self/task/{os.getpid()}/children").read().split())
    """)
    trials = []
    while not trials:
        assert tuning.poll() is None, tuning.communicate()[0]
        time.sleep(0.5)
        trials = command("db", "export").splitlines() if Path("tune.db").exists() else []
        trials = [json.loads(line) for line in trials if line.startswith("{")]
    tuning.send_signal(signal.SIGINT)
    assert tuning.communicate(timeout=120)[0].endswith("interrupted; children: []\n")
    assert len(command("db", "export").splitlines()) >= len(trials)


def test_a_model_is_quantised_from_samples(net, x, command):
    np.savez("samples.npz", x=np.random.default_rng(1).normal(size=(32, 8, 12, 12)).astype("f"))
    module = rtvm.compile(net, precision="int8", calibrate="samples.npz", ranges="min-max")
    assert "int8 conv" in command("inspect", str(module))
    exact, quantised = (rtvm.InferenceSession(model).run(["y"], {"x": x})[0] for model in (net, module))
    assert 0 < np.abs(quantised - exact).max() < 0.1 * exact.max()
