"""The numbers that decide how much is measured. docs/how-it-works/verdicts.md has the algorithm."""

# A sample. Shorter turns cancel more of the machine's drift, but each starts with cold caches.
SAMPLE_S = 0.002
MOST_REPEATS = 1000
WARM_UP_S = 0.005
# After the warm-up a heap may still be growing, for so many turns or seconds. glibc reuses an
# aligned block, such as a tensor's, only once some thirty have been freed.
FEWEST_YOUNG_TURNS, MOST_YOUNG_TURNS, YOUNG_S = 8, 40, 0.25
QUICK_S, SLOW_S = 0.1, 0.5  # a quick call is always warmed up, and a slow one only if it needs it

# A short pair samples until its own error is small beside a process's luck, or beside a large
# change. But it takes no longer than it took to get ready, within these limits.
ENOUGH_ERROR, ENOUGH_OF_A_CHANGE = 0.005, 0.05
LEAST_SAMPLING_S = 0.06
MOST_SAMPLES, MOST_SAMPLING_S = 64, 6.0
# A pair that was slow to get ready is too dear to lose to a burst of noise, so it samples for at
# least this share of that time, and of a start that serves a whole module.
READY_SHARE, SHARED_SHARE = 0.15, 0.06
MOST_COSTLY_SAMPLES, MOST_COSTLY_S = 600, 20.0
COSTLY_S = 3.0  # for one side's import, set-up or sample. There will be few such pairs

# A long pair, whose window shows periodic, late and growing costs.
WINDOW_TURNS = 120  # or one for each second of the budget, if that is more
WINDOW_SHARE = 0.2  # of the budget for one job, and less for each of several
LEAST_CALLS = 25  # a shorter window may take more:
LEAST_WINDOW_SHARE, LEAST_WINDOW_S = 0.4, 7.5
OPENING_SHARE = 0.25  # of a window, which shows its typical call
# Quick turns go on for this share of the budget, which is larger for a script.
QUICK_SHARE, SCRIPT_SHARE, MOST_WINDOW_TURNS = 0.008, 0.08, 5000
# A script takes fewer where its mean step, over so many turns, is so many usual ones.
TURNS_FOR_A_MEAN, MISLEADING_STEP = 40, 3
# A metric that needs this many pairs gets another window, and sooner if the last left much open.
PAIRS_TO_A_WINDOW, PAIRS_TO_A_VAGUE_WINDOW = 16, 6

# Where repeated calls only look an answer up, the first call is the one that does the work.
LOOK_UP_S, REAL_WORK_S, SLOWER_FIRST_CALL = 2e-5, 1e-3, 1.1

# asv repeats a set-up before each call. A slow one is kept, unless calls then differ this much.
SLOW_SET_UP_S, VERY_SLOW_SET_UP_S, USED_UP = 1.0, 8.0, 4
COLD_CACHES_S = 0.005  # what a call may lose because the other side has just been set up

# The float64 run. It takes several times the memory of the code's own.
TRACED_SHARE, MOST_TRACED_STEPS = 0.03, 2000  # of the budget, for all such jobs together
FLOAT64_GROWTH = 2.5

# The schedule.
MANY_JOBS = 16  # with more, each gets a quick first look before any gets a window
# By default, so many are not all decided: after this share of the budget and so many pairs, only
# those that may be worse get more.
UNDECIDED_SHARE, FAIR_LOOK_PAIRS = 0.4, 3
FIRST_LOOK_S = 2.5  # one that would take longer waits until the others have had theirs
FEW_PAIRS, URGENT = 4, 4.0  # a job with fewer can hardly be decided, so it has this much need
WAITING_SHARE, LEAST_WAIT_S = 0.2, 5.0  # for one step of a first pair, while other jobs wait
PRIORITY_SHARES = (1.0, 4.0, 12.0)  # of the time, for all the jobs of each priority together
LEADING_PAIRS = 12  # after these, a job of the highest priority has only its share
STARTS_AHEAD = 3  # a priority may lead by so many times what its idle workers took to start

# After a failure of head's that cannot be brought about again, this many pairs have to go well.
CLEAN_PAIRS = 20
# A failure that came in only some of head's runs is its own once base has had so many good ones:
# at least this number, and this many times as many as head had.
BASE_RUNS, BASE_RUNS_FOR_EACH_OF_HEADS = 20, 4
