"""Fails if any modules import one another in a cycle. Type-only imports and those inside functions count."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("pi_core", "pi_sandbox", cache_dir=None)
try:
    TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules}).prepare()
except CycleError as error:
    sys.exit(f"Import cycle: {' -> '.join(reversed(error.args[1]))}")
print(f"No import cycle among {len(graph.modules)} modules.")
