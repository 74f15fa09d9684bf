from graphlib import TopologicalSorter

import grimp


def test_package_has_no_import_cycle():
    """The graph includes the imports inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("streambn", cache_dir=None)
    assert {"streambn.learners.model", "streambn.sites.service"} <= graph.modules
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
