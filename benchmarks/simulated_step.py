from stepwatch.workloads.reference import simulate


class Simulate(simulate.Simulate):
    params = [["gpt", "qwen3"]]
    param_names = ["model"]
    device_name = "NVIDIA H200"
