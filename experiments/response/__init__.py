"""Score the response h(x, w) on public benchmarks, traps, other surfaces and real tables."""
