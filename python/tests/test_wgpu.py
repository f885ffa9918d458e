"""The WebGPU provider, on whatever adapter the machine has."""

import os

import pytest

from rtvm import _native


def test_the_provider_runs_on_an_adapter(net, script):
    if problem := _native.wgpu_problem(takes_software=True):
        assert not os.environ.get("CI"), problem
        pytest.skip(problem)
    script("""
        x, providers = np.load("x.npy"), ["WebGpuExecutionProvider", "CPUExecutionProvider"]
        expected = rtvm.InferenceSession("net.onnx").run(None, {"x": x})
        chosen = rtvm.InferenceSession("net.onnx", providers=[(providers[0], {"device_id": 0})])
        for session in chosen, rtvm.InferenceSession(rtvm.compile("net.onnx", target="wgpu")):
            assert session.get_providers() == providers
            for result, wanted in zip(session.run(None, {"x": x}), expected, strict=True):
                np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-5 * wanted.max(), strict=True)
        is_real = rtvm._native.wgpu_problem(takes_software=False) is None
        assert (providers[0] in rtvm.get_available_providers()) == is_real
    """)


def test_with_no_adapter_the_provider_gives_way_with_a_warning(net, script):
    program = 'print(rtvm.InferenceSession("net.onnx", providers=["WebGpuExecutionProvider"]).get_providers())'
    printed = script(program, WGPU_BACKEND="none")
    assert "['CPUExecutionProvider']" in printed and "wgpu finds no adapter" in printed
