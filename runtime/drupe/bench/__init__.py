"""What `drupe bench` and `drupe tune` are made of. None of it is public.

`suites` lists cases, and `sides` turns a case into something to run on Drupe or on a peer.
`harness` checks and times those, in a process that `runner` sets up. `records` holds the results,
which `report` and `plot` show.
"""
