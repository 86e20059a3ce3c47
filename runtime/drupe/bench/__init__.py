"""What `drupe bench` and `drupe tune` are made of. None of it is public.

Each of `kinds` lists cases, and turns one into something to run on Drupe or on a peer, with help
from `sides`; `modes` turns a model into a whole program. `harness` checks and times those, in a
process that `runner` sets up. `records` holds the results, which `report` and `plot` show.
"""
