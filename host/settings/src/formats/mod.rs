//! One filter for each format of file. Each writes its text anew from the keys that are kept, so no comment
//! and nothing that it did not understand comes along.

pub mod lines;
pub mod toml;
pub mod xml;
pub mod yaml;
