"""Every case and target. Peers are listed fastest first, so that probes eliminate more of them."""

from bench.suites import search, shapes, workloads

SUITES = {
    "headline": search.make_headline_tables(),
    "approximate": search.make_approximate_tables(),
    "graphs": shapes.make_graph_tables(),
    "hard": shapes.make_hard_tables(),
    "query_types": workloads.make_query_type_tables(),
    "service": workloads.make_service_tables(),
    "operations": workloads.make_operation_tables(),
    "grid": shapes.make_grid_tables(),
    "shapes": shapes.make_shape_tables(),
    "avx2": search.make_avx2_tables(),
    "scaling": shapes.make_scaling_tables(),
    "ecosystem": workloads.make_ecosystem_tables(),
}
