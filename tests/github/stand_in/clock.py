import time


class FakeClock:
    """Time passes only in sleeps. `alarms` holds what happens at which moment."""

    def __init__(self):
        self.moment = float(int(time.time()))
        self.sleeps = []
        self.alarms = []

    def now(self):
        return self.moment

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.moment += seconds
        while self.alarms and self.alarms[0][0] <= self.moment:
            self.alarms.pop(0)[1]()
