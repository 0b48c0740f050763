"""The import graph of the package."""

from graphlib import TopologicalSorter

import grimp


def test_import_graph_has_no_cycles():
    graph = grimp.build_graph("imputeflow", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError
    assert order.index("imputeflow.errors") < order.index("imputeflow.core.imputer")
