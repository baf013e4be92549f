//! Development tasks for the workspace.

fn main() {}
