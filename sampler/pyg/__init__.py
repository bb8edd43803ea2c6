"""All that imports PyG. The public names are in `thanos_gnn.sampler.loader`."""
