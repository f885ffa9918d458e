"""The GPU, as the stand-in for its driver plays it."""

import json
from pathlib import Path

import pytest

SETUP = """
        x = np.load("x.npy")
        expected = rtvm.InferenceSession("net.onnx").run(None, {"x": x})

        def check(results, expected=expected, error=1e-5):
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, wanted, rtol=0, atol=error * wanted.max(), strict=True)
"""


def test_the_gpus_providers_run_on_it(net, on_gpu):
    on_gpu(
        SETUP
        + """
        with_cuda = [name for name in rtvm.get_all_providers() if name != "WebGpuExecutionProvider"]
        assert rtvm.get_device() == "GPU" and set(rtvm.get_available_providers()) >= set(with_cuda)
        assert rtvm.InferenceSession("net.onnx").get_providers() == ["CPUExecutionProvider"]
        session = rtvm.InferenceSession(rtvm.compile("net.onnx", target="cuda"))
        assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
        check(session.run(None, {"x": x}))

        session.set_providers([("TensorrtExecutionProvider", {"trt_fp16_enable": True}), "CUDAExecutionProvider"])
        assert session.get_providers() == with_cuda
        halves = session.run(None, {"x": x})
        check(halves, error=1e-2)
        assert np.abs(halves[0] - expected[0]).max() > 1e-4
        """
    )


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "CPUExecutionProvider"])
def test_tensors_stay_on_the_gpu_through_dlpack_and_bindings(net, on_gpu, provider):
    on_gpu(
        SETUP
        + f"""
        class Foreign:
            def __init__(self, array):
                self.value = rtvm.OrtValue.ortvalue_from_numpy(array, "cuda")
                self.__dlpack_device__ = self.value.__dlpack_device__

            def __dlpack__(self, *, stream, max_version):
                assert stream == 1
                return self.value.__dlpack__(max_version=max_version)

        session = rtvm.InferenceSession("net.onnx", providers=["{provider}"])
        foreign = Foreign(x)
        check(session.run(None, {{"x": foreign}}))
        lent = rtvm.OrtValue.from_dlpack(foreign)
        assert (lent.device_name(), lent.data_ptr()) == ("cuda", foreign.value.data_ptr())
        del foreign

        y = rtvm.OrtValue.ortvalue_from_shape_and_type(expected[0].shape, np.float32, "cuda")
        assert not y.numpy().any()
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", lent)
        binding.bind_output("y", "cuda", 0, np.float32, y.shape(), y.data_ptr())
        binding.bind_output("mean", "cuda")
        session.run_with_iobinding(binding)
        mean = binding.get_outputs()[1]
        assert mean.__dlpack_device__() == (2, 0)
        check([y.numpy(), np.from_dlpack(mean, device="cpu")])

        binding.clear_binding_outputs()
        binding.bind_cpu_input("x", x[::-1])
        binding.bind_ortvalue_output("y", y)
        session.run_with_iobinding(binding)
        check(binding.copy_outputs_to_cpu(), [expected[0][::-1]])
        """
    )


def test_a_wrong_run_on_the_gpus_tensors_says_what_is_wrong(model, on_gpu):
    Path("gather.onnx").write_bytes(model("(float[3] x, int64[1] i) => (float[1] y) { y = Gather (x, i) }"))
    printed = on_gpu("""
        session = rtvm.InferenceSession("gather.onnx", providers=["CUDAExecutionProvider"])
        for x, i in [(np.ones(4, "f"), 0), (np.ones(3), 0), (np.ones(3, "f"), 3), (np.float32([5, 6, 7]), 2)]:
            try:
                print("=", session.run(None, {"x": rtvm.OrtValue.ortvalue_from_numpy(x, "cuda"), "i": [i]})[0])
            except rtvm.Error as error:
                print("=", error)
    """)
    lines = [line for line in printed.splitlines() if line[0] == "="]
    for line, part in zip(lines, ["axis 0 must be 3", "but got f64", "node 'to_y'", "[7.]"], strict=True):
        assert part in line


def test_a_trace_has_the_gpus_kernels_and_no_simulated_time(net, on_gpu):
    on_gpu(
        SETUP
        + """
        options = rtvm.SessionOptions(enable_profiling=True)
        session = rtvm.InferenceSession("net.onnx", options, ["CUDAExecutionProvider"])
        check(session.run(None, {"x": x}))
        session.end_profiling()
        """
    )
    (trace,) = Path().glob("*.json")
    kernels = [event for event in json.loads(trace.read_text()) if event["cat"] == "Node"]
    facts = {(event["args"]["provider"], event["args"]["simulated"], event["dur"]) for event in kernels}
    assert facts == {("CUDAExecutionProvider", True, 0)}
    assert ["to_sums", "to_y"] in [event["args"]["nodes"] for event in kernels]
