//! Not built yet.

pub fn measure() {}
