//! Quantized layers and checkpoint conversion.
