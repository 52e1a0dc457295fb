"""The library beside its peers and a flat copy. Start with `python -m benchmarks --help`.

problem, workloads, sweep    what is measured: plain data, free of the library
model                        what the right answer is
contenders/                  each one's ways of solving a problem
timing, trial                one contender on one problem: checked, then timed
worker, contest              a process for each contender, and their turns
results, report, chart       ratios, tables and the picture
overheads                    the costs of planning, and of sharing the cores
"""
