"""The benchmark, and the tests that need network namespaces."""
