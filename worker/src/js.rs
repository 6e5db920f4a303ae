//! How JavaScript writes numbers and sees white space, where Pi's results depend on it.

/// Pi's cap on the lines of one result.
pub const MAX_LINES: usize = 2000;
/// Pi's cap on the bytes of one result, counted after lossy decoding.
pub const MAX_BYTES: usize = 50 * 1024;

/// A number as a template string shows it.
pub fn number(value: f64) -> String {
    ryu_js::Buffer::new().format(value).to_owned()
}

/// A size as Pi shows it. Ties round up, as in `toFixed`; Rust's formatter rounds them to even.
pub fn size(bytes: u64) -> String {
    let (unit, name) = match bytes {
        0..1024 => return format!("{bytes}B"),
        1024..1_048_576 => (1 << 10, "KB"),
        _ => (1 << 20, "MB"),
    };
    let tenths = (u128::from(bytes) * 10 + unit / 2) / unit;
    format!("{}.{}{name}", tenths / 10, tenths % 10)
}

/// What `trim` removes: unlike Rust's white space, it has U+FEFF and lacks U+0085.
pub fn is_space(c: char) -> bool {
    c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_ties_up() {
        assert_eq!([1023, 1024, 51_456, 1 << 20].map(size), ["1023B", "1.0KB", "50.3KB", "1.0MB"]);
    }

    #[test]
    fn numbers_look_as_in_javascript() {
        assert_eq!([2.0, 0.5, -0.0, 1e21].map(number), ["2", "0.5", "0", "1e+21"]);
    }
}
