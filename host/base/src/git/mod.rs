//! Reads git's files. Git itself is never run on a repository, since a sandbox may have written its
//! configuration, and git would run the programs named there.

pub mod config;
pub mod layout;
pub mod repository;
pub mod settings;
