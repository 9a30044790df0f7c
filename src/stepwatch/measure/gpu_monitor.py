"""Which cards a command used, and what state they were in while it took its samples."""

import contextlib
import statistics
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import psutil

from stepwatch.backends.gpus import Gpu, free_bytes_by_uuid
from stepwatch.backends.nvml import GpuState, Sensors, open_sensors
from stepwatch.results.comparison import GpuUse

POLLING_S = 0.1  # NVML renews its figures about this often
_ONE_SIDED_SHARE = 0.25
_MOST_DISCARDED_IN_A_ROW = 3
_SIDES = 2
# What plans by free memory, as `device_map="auto"` does, leaves about a tenth of it unused.
_SPARE_SHARE = 0.15

Span = tuple[float, float]  # on `time.monotonic`


@dataclass
class Polled:
    """Each card's states over a stretch of time, by UUID."""

    states: dict[str, list[tuple[float, GpuState]]] = field(default_factory=dict)
    foreign: dict[str, list[set[int]]] = field(default_factory=dict)  # others' process ids

    def during(self, uuid: str, spans: Sequence[Span]) -> list[GpuState]:
        timed = self.states.get(uuid, ())
        return [state for at, state in timed if any(began <= at <= end for began, end in spans)]


class GpuMonitor:
    """Reads the cards from this process, so nothing is added to a benchmark's."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        """None of our workers may be running yet."""
        self._gpus = gpus
        opened = {gpu.uuid: open_sensors(gpu.uuid) for gpu in gpus}
        self._sensors = {uuid: each for uuid, each in opened.items() if isinstance(each, Sensors)}
        self._used_by: dict[str, set[str]] = {}  # the cards of each benchmark
        self._states: defaultdict[str, list[GpuState]] = defaultdict(list)
        self._discarded, self._discarded_in_a_row = Counter[str](), Counter[str]()
        self._last_processes = self._processes()
        self._others = dict(self._last_processes)
        self._ours = set[int]()  # stays empty in a container, where NVML gives the host's ids
        self._free_bytes = self._free_now()

    @property
    def has_cards(self) -> bool:
        return bool(self._gpus)

    def have_room(self, for_twin: bool) -> bool:
        """Whether each card has memory to spare, even `for_twin` of what we have put on it.

        A full card need not raise an error: some libraries quietly keep a part on the host.
        """
        for uuid, free in self._free_now().items():
            at_first = self._free_bytes.get(uuid, free)
            taken = at_first - free
            if free - (taken if for_twin else 0) < _SPARE_SHARE * at_first:
                return False
        return True

    def look_for_others(self) -> None:
        """Call this between pairs. A worker may still be dying, so it takes two sightings."""
        now = self._processes()
        for uuid, ids in now.items():
            lasting = ids & self._last_processes.get(uuid, set())
            self._others[uuid] = self._others.get(uuid, set()) | lasting
        self._last_processes = now
        self._free_bytes |= self._free_by_nvml()

    def note_use(self, benchmark: str, uuids: Collection[str]) -> None:
        self._used_by.setdefault(benchmark, set()).update(uuids)

    @contextlib.contextmanager
    def polling(self, benchmark: str, polled: Polled) -> Iterator[None]:
        """A benchmark that is known to use no card is not polled."""
        uuids = self._sensors.keys() & self._used_by.get(benchmark, self._sensors)
        if not uuids:
            yield
            return
        ended, at_first = threading.Event(), self._processes()

        def look() -> None:
            for uuid in uuids & at_first.keys():
                foreign = self._foreign_ids(uuid, at_first[uuid])
                polled.foreign.setdefault(uuid, []).append(foreign)

        def poll() -> None:
            look()
            while not ended.wait(POLLING_S):
                look()
                for uuid in uuids:
                    state = self._sensors[uuid].state()
                    polled.states.setdefault(uuid, []).append((time.monotonic(), state))

        (thread := threading.Thread(target=poll, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def admit(
        self, benchmark: str, polled: Polled, spans: Mapping[str, Sequence[Span]], is_timed: bool
    ) -> bool:
        """Whether a pair counts, given when each side's samples ran.

        Where one side is throttled every time, its own code is the likely cause, so those count.
        """
        seen = {
            uuid: [polled.during(uuid, own) for own in spans.values()]
            for uuid in self._used_by.get(benchmark, ())
        }
        for uuid, sides in seen.items():
            self._states[uuid] += [state for states in sides for state in states]
            if foreign := polled.foreign.get(uuid):
                self._others[uuid] = self._others.get(uuid, set()).union(*foreign)
        if self._discarded_in_a_row[benchmark] >= _MOST_DISCARDED_IN_A_ROW:
            return True
        disturbed = [
            uuid
            for uuid, sides in seen.items()
            if is_timed and (_is_one_sided(sides) or _came_or_went(polled.foreign.get(uuid, ())))
        ]
        self._discarded.update(disturbed)
        self._discarded_in_a_row[benchmark] += 1
        if not disturbed:
            del self._discarded_in_a_row[benchmark]
        return not disturbed

    def doubt(self, benchmark: str, polled: Polled) -> str | None:
        """Why the timings of a pair that counts cannot support a pass."""
        if any(any(polled.foreign.get(uuid, ())) for uuid in self._used_by.get(benchmark, ())):
            return (
                "another process was on its GPU, which could hide a change. Stop it, or choose "
                "another card with CUDA_VISIBLE_DEVICES"
            )
        return None

    def used(self) -> tuple[GpuUse, ...]:
        names = {gpu.uuid: gpu.name for gpu in self._gpus}
        uuids = sorted({uuid for own in self._used_by.values() for uuid in own})
        return tuple(self._use(uuid, names.get(uuid, "a GPU")) for uuid in uuids)

    def _use(self, uuid: str, name: str) -> GpuUse:
        states = self._states[uuid]
        clocks = [state.clock_mhz for state in states if state.clock_mhz]
        return GpuUse(
            uuid=uuid,
            name=name,
            clock_mhz=statistics.median_low(clocks) if clocks else None,
            lowest_clock_mhz=min(clocks, default=None),
            highest_temperature_c=max(
                filter(None, (s.temperature_c for s in states)), default=None
            ),
            throttled_share=_share([state.is_throttled for state in states]),
            power_capped_share=_share([state.is_power_capped for state in states]),
            other_processes=len(self._others[uuid]) if uuid in self._others else None,
            discarded_pairs=self._discarded[uuid],
        )

    def _foreign_ids(self, uuid: str, at_first: set[int]) -> set[int]:
        listed = self._sensors[uuid].process_ids() or set()
        if listed - self._ours:
            own = psutil.Process()
            self._ours |= listed & {each.pid for each in (own, *own.children(recursive=True))}
        if self._ours:
            return listed - self._ours
        # Ours cannot be told by their ids. But each side may still start the card, or start anew.
        known = listed & self._others.get(uuid, set())
        has_grown = len(listed - known) > max(len(at_first - known), _SIDES)
        return known | (listed - at_first if has_grown else set())

    def _free_by_nvml(self) -> dict[str, int]:
        free = {uuid: sensors.free_bytes() for uuid, sensors in self._sensors.items()}
        return {uuid: size for uuid, size in free.items() if size is not None}

    def _free_now(self) -> dict[str, int]:
        known = self._free_by_nvml()
        if unknown := {gpu.uuid for gpu in self._gpus} - known.keys():  # nvidia-smi is slower
            known |= {uuid: size for uuid, size in free_bytes_by_uuid().items() if uuid in unknown}
        return known

    def _processes(self) -> dict[str, set[int]]:
        listed = {uuid: sensors.process_ids() for uuid, sensors in self._sensors.items()}
        return {uuid: ids for uuid, ids in listed.items() if ids is not None}


def _is_one_sided(sides: Sequence[Sequence[GpuState]]) -> bool:
    shares = [_share([state.is_throttled for state in states]) for states in sides]
    known = [share for share in shares if share is not None]
    return len(known) == 2 and max(known) >= _ONE_SIDED_SHARE and min(known) < max(known) / 4


def _came_or_went(foreign: Sequence[set[int]]) -> bool:
    """Another pair may escape a process that came or went, but not one that stays."""
    return any(each != foreign[0] for each in foreign)


def _share(flags: Sequence[bool | None]) -> float | None:
    known = [flag for flag in flags if flag is not None]
    return round(statistics.fmean(known), 3) if known else None
