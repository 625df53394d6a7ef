"""Times this exactknn against another version of it, interleaved: ``python -m bench.regression``.

``cases.py`` lists what is timed, ``worker.py`` runs it in one process for each version, and
``__main__.py`` alternates between the two processes and reports the ratios.
"""
