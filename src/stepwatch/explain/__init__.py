"""Why a result got worse: profiles, the first difference in the numbers, and the line to blame."""
