"""`gpugate doctor` checks that an installation works.

`examine.py` reads the cluster, and hands what it read to the `judge_*` functions of the other modules. Each
of those functions returns one `Result`, which `render.py` prints as one row.
"""
