//! Numbers, sizes and other programs' output, for people to read.

pub(crate) const KIB: usize = 1024;
pub(crate) const MIB: usize = 1024 * KIB;

/// A positive number to three significant digits, or whole if it has more.
pub(crate) fn number(value: f64) -> String {
    // Rounding comes first, since it may add a digit.
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let decimals = (2.0 - rounded.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}

pub(crate) fn size(bytes: usize) -> String {
    let unit = [(MIB, "MiB"), (KIB, "KiB")].into_iter().find(|(n, _)| bytes.is_multiple_of(*n));
    let (divisor, name) = unit.unwrap_or((1, "B"));
    format!("{} {name}", bytes / divisor)
}

/// Another program's output, safe for a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
