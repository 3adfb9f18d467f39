"""The steps whose results are kept in the work store, one a module.

A stage's key covers all that its module imports, so these import only what they compute with.
"""
