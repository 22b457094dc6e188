//! Following files that change under the reader.
