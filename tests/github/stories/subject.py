"""A project to measure: an exact count, and one timing that a slow commit makes 40 times longer."""

SECRET = "HUB_KEY"
COUNT = """
    import os

    import model

    def track_cost():
        leaked = [name for name in os.environ if "TOKEN" in name or name.startswith("GIT_CONFIG_")]
        assert not leaked and "GITHUB_OUTPUT" not in os.environ, leaked
        return model.COST
"""
TIMING = """
    def time_step():
        model.step()

    time_step.threshold = "300%"
    time_step.number = 1
    time_step.warmup_time = 0
"""


def model(cost=100, slow=False, remark=""):
    source = f"""
        # {remark}
        import time

        COST = {cost}

        def step():
            time.sleep({0.04 if slow else 0.001})
    """
    return {"model.py": source}
