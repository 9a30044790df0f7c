"""Scripts, inference, simulated steps, ranks and compiling. The rules of subclasses.py apply."""

import stepwatch
from stepwatch.workloads import (
    Generation,
    Inference,
    Metric,
    Script,
    SimulatedStep,
    TrainStep,
    Workload,
)


def network(*sizes):
    raise NotImplementedError


class BareScript(stepwatch.Script):
    command = "train.py"


class EveryScriptSetting(Script):
    command = ["OMP_NUM_THREADS=1", "python", "-m", "package.train", "--steps", "100"]
    working_directory = "experiments"
    printed = {"tokens_per_s": "([0-9]+) tok/s", "score": ("score ([0-9]+)", "higher")}
    step_line = "^step "
    warmup_steps = 3
    longest_period = 50
    timeout = 900


class CompiledScript(BareScript):
    compiles_itself = True


class ScriptOnRanks(BareScript):
    world_size = 2


class Torchrun(Script):
    command = "torchrun --standalone --nproc_per_node=4 train.py"


class Forward(stepwatch.Inference):
    def make_model(self):
        return network()

    def make_inputs(self):
        return network(4, 8)


class EveryInferenceMethod(Inference):
    dtype = "bfloat16"
    output_dtype = "float32"
    tf32 = True
    perturb_constants = False
    compiles_itself = True
    thresholds = {"p99_latency": 0.5, "output": 0.001}

    def make_model(self):
        return network()

    def make_inputs(self):
        return {"pixels": network(4, 3, 32, 32)}

    def predict(self, model, inputs):
        return model(**inputs).logits

    def samples_per_batch(self, inputs):
        return 4


class Train(TrainStep):
    vocab_size = 256

    def make_model(self):
        return network(self.vocab_size)


class Simulated(SimulatedStep):
    vocab_size = 256

    def make_model(self):
        return network(self.vocab_size)


class SimulatedMixin(SimulatedStep, Train):
    device_name = "NVIDIA H200"
    dtype = "bfloat16"


class SimulatedRanks(Simulated):
    device_memory_bytes = 2**34
    world_size = 8
    parallel = "fsdp"


class DataParallel(Train):
    world_size = 2
    parallel = "ddp"


class OwnScheme(Train):
    world_size = 4
    ranks_per_batch = 2

    def parallelize(self, model):
        return network(model, self.world_size)


class CompiledInAMode(Train):
    compile = "max-autotune"


class CompiledByTheProject(Train):
    compiles_itself = True


class OwnStep(Train):
    throughput_unit = "samples"
    longest_period = 10

    def run_training_step(self, model, optimizer, batch):
        return network(model, optimizer, batch)

    def samples_per_batch(self):
        return 16

    def flops_per_sample(self, model):
        return 1000


class Engine(Generation):
    generation_batch_size = 4
    compiles_itself = True

    def make_model(self):
        return network()

    def stream_tokens(self, model, prompt, count):
        return model.generate(prompt, count)


class Tail(Workload):
    metrics = (Metric("wait", "seconds"), Metric("p99_wait", "seconds", percentile=99))

    def build(self):
        self.queue = network()

    def sample(self, wanted):
        seconds = self.runtime.seconds(self.queue.get)
        return {"wait": seconds, "p99_wait": seconds}
