"""The CUDA and SYCL engines: one kernel, and all that turns a plan into its launches.

nests       the plan's nests at known alignments, cut to fit 32-bit indices
staging     which nests go through shared memory together, and in what tiles
moves       the widest unit that each nest allows, and its record for the kernel
tables      records, packed into as few launches as hold them
source      the kernel's text, from code/, and the constants that it shares with Python
engine      a compiled plan: its checks, and its launches for a call
backend     memory, transfers and programs, which `cuda` and `sycl` complete
streams     the order of work, and the lives of its buffers
"""
