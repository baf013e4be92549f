//! Pools, budget and statistics over raw memory.
