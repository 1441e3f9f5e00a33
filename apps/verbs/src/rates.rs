//! InfiniBand's rates, between their codes and their speeds.

use std::ffi::c_int;

/// In Mb/s and in multiples of 2.5 Gb/s, for each `ibv_rate` from the first on. Some have no multiple.
const RATES: [(c_int, c_int); 23] = [
    (2500, 1),
    (10_000, 4),
    (30_000, 12),
    (5000, 2),
    (20_000, 8),
    (40_000, 16),
    (60_000, 24),
    (80_000, 32),
    (120_000, 48),
    (14_062, -1),
    (56_250, -1),
    (112_500, -1),
    (168_750, -1),
    (25_781, -1),
    (103_125, -1),
    (206_250, -1),
    (309_375, -1),
    (28_125, 11),
    (53_125, 20),
    (425_000, 160),
    (637_500, 240),
    (850_000, 320),
    (1_275_000, 480),
];
const FIRST: c_int = 2;

fn speeds(rate: c_int) -> (c_int, c_int) {
    (FIRST..).zip(RATES).find(|known| known.0 == rate).map_or((-1, -1), |known| known.1)
}

fn code(speed: c_int, of: fn((c_int, c_int)) -> c_int) -> c_int {
    (FIRST..).zip(RATES).find(|known| speed > 0 && of(known.1) == speed).map_or(0, |known| known.0)
}

pub extern "C" fn ibv_rate_to_mbps(rate: c_int) -> c_int {
    speeds(rate).0
}

pub extern "C" fn ibv_rate_to_mult(rate: c_int) -> c_int {
    speeds(rate).1
}

pub extern "C" fn mbps_to_ibv_rate(speed: c_int) -> c_int {
    code(speed, |speeds| speeds.0)
}

pub extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    code(multiple, |speeds| speeds.1)
}
