"""The library beside its peers and a flat copy. Start with `python -m benchmarks --help`.

problem, naming              what is measured: plain data, free of the library
workloads, drawn             problems from real models, and from a seed
sweep, cliffs                problems that those leave out
model                        what the right answer is
contenders/                  each one's ways of solving a problem
timing, trial                one contender on one problem: checked, then timed
worker, contest              a process for each contender, and their turns
results, report, chart       ratios, tables and the picture
overheads                    the costs of planning, and of sharing the cores
"""
