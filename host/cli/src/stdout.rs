//! Printing a command's result.

use std::fmt;
use std::io::{self, Write};

/// Prints a line. Unlike `println!`, it does not panic when the reader has closed the pipe.
pub fn print(line: impl fmt::Display) {
    writeln!(io::stdout(), "{line}").ok();
}
