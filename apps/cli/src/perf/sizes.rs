//! The sizes of a sweep, as people type them.

use std::collections::BTreeSet;
use std::iter;

use super::plan::MAX_SIZE;
use crate::units;

const MAX_SIZES: usize = 256;

/// In rising order, each once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes(pub Vec<usize>);

impl Default for Sizes {
    fn default() -> Self {
        Self(doubling(64, 1 << 20).collect())
    }
}

impl Sizes {
    /// Reads sizes and ranges, with commas between them.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (size, mut sizes) = (|text| units::size(text, 0..=MAX_SIZE), BTreeSet::new());
        for item in text.split(',').map(str::trim) {
            let range =
                item.split_once("..").or(item.split_once('-').filter(|it| !it.0.is_empty()));
            let (first, last) = range.unwrap_or((item, item));
            let (first, last) = (size(first)?, size(last)?);
            if first > last {
                return Err("a range goes from the smaller size to the larger, as in 64..1M".into());
            }
            sizes.extend(doubling(first, last));
        }
        if sizes.len() > MAX_SIZES {
            return Err(format!("a sweep has at most {MAX_SIZES} sizes"));
        }
        Ok(Self(sizes.into_iter().collect()))
    }
}

/// It ends with `last`, even if doubling would pass that.
fn doubling(first: usize, last: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(first), move |&size| (size < last).then(|| (size * 2).clamp(1, last)))
}

#[test]
fn lists_and_ranges_come_out_in_order_and_each_size_once() {
    for (text, sizes) in [
        ("4k", &[4096][..]),
        (" 1 KiB , 64,1k", &[64, 1024]),
        ("0..4", &[0, 1, 2, 4]),
        ("100 - 500", &[100, 200, 400, 500]),
        ("0.5k..1.5k,8", &[8, 512, 1024, 1536]),
    ] {
        assert_eq!(Sizes::parse(text).unwrap().0, sizes, "{text}");
    }
    let many = Vec::from_iter((0..=MAX_SIZES).map(|size| size.to_string())).join(",");
    for text in ["", "1,", "..4", "4..", "8..4", "-1", "1..3G", "1..2..4", &many] {
        assert!(Sizes::parse(text).is_err(), "{text}");
    }
}
