//! Differentiation and vectorisation of array functions.
