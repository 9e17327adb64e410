"""Plans a nest's new loops: fission, fusion, interchange, threads, vectors, contractions and stencils."""
