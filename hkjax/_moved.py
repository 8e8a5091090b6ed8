"""Where pickles of formats 1 and 2 look for classes that have since moved. Later ones use `storage`."""

import importlib
import sys

# A pickle names a class by its module. Each old name stands for the module that holds its classes now.
_MOVED = {
    "hkjax.bounds._koksma_hlawka_result": "hkjax._koksma_hlawka.result",
    "hkjax._variation.subsets": "hkjax._terms.subsets",
}

for old, new in _MOVED.items():
    sys.modules[old] = importlib.import_module(new)
