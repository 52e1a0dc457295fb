"""What the CUDA and SYCL engines share: one kernel, and all that turns a plan into its launches.

pieces    the plan's nests at known alignments, cut to fit 32-bit indices
staging   which pieces go through shared memory together, and in what tiles
moves     the widest unit that each piece allows, and its record for the kernel
tables    records, packed into as few launches as hold them
source    the kernel's text, from code/, and the constants that it shares with Python
kernel    a compiled plan: its checks, and its launches for a call
engine    what a back end supplies, and transfers
streams   the order of work, and the lives of its buffers
"""
