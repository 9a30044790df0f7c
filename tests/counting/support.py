from torch import nn

from stepwatch import SimulatedStep

ROWS, WIDTH = 64, 32
ACTIVATION = ROWS * WIDTH  # its elements


def counted(kind, **settings):
    workload = kind(**settings)
    try:
        workload.setup()
        return workload.sample(()) | {"caveats": " ".join(workload._caveats())}
    finally:
        workload.teardown()


def after_a_layer(function, make_model=lambda: nn.Linear(WIDTH, WIDTH, bias=False), **settings):
    """Counts a step in which `function` gets a layer's output."""

    class Step(SimulatedStep):
        batch_size = ROWS

        def make_model(self):
            return make_model()

        def make_batch(self, index):
            return self.runtime.tokens([[1] * WIDTH] * self.batch_size).float()

        def loss(self, model, batch):
            return function(model(batch)).float().mean()

    return counted(Step, **settings)
