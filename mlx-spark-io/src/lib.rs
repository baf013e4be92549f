//! Array file formats and atomic writes.
