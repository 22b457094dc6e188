//! The decoders, against each other and against the encoder.
