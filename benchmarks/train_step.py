from stepwatch.workloads import TrainStep


class Train(TrainStep):
    vocab_size = 256
    learning_rate = 3e-3

    def make_model(self):
        from stepwatch_reference.gpt import GPT, GPTConfig

        return GPT(GPTConfig())
