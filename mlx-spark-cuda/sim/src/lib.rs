//! A test-only PTX interpreter behind a stand-in CUDA driver.
