//! What checkpoints and copies know of git's files. Git itself is never run.

pub mod damage;
pub mod host_files;
pub mod seed;
