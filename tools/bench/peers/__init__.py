"""Other libraries' kernels. Each function takes `Inputs`, does its planning and gives an `Attend`.

It raises if its library is not installed or lacks the case.
"""
