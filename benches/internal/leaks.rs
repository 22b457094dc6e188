//! Not built yet.

pub fn measure(_arguments: &[String]) {}
