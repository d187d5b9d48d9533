//! Simulates and emulates trees of sapwood nodes.
