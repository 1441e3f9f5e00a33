//! An endless run of bytes, in which a piece that is lost, repeated or misplaced shows.

use std::sync::LazyLock;

use placewire::Buffer;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// A prime, so that no ring or segment size is a multiple of it.
const PERIOD: usize = 1_000_003;

static TILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut tile = vec![0; PERIOD];
    ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut tile);
    tile
});

fn piece(at: usize, most: usize) -> &'static [u8] {
    let rest = &TILE[at % PERIOD..];
    &rest[..most.min(rest.len())]
}

/// Stores the run's bytes from `start` on.
pub fn fill(start: usize, out: &mut [u8]) {
    let mut done = 0;
    while done < out.len() {
        let piece = piece(start + done, out.len() - done);
        out[done..][..piece.len()].copy_from_slice(piece);
        done += piece.len();
    }
}

/// Panics unless these are the run's bytes from `start` on.
#[track_caller]
pub fn check(start: usize, bytes: &[u8]) {
    let mut done = 0;
    while done < bytes.len() {
        let piece = piece(start + done, bytes.len() - done);
        if !bytes[done..].starts_with(piece) {
            let same = piece.iter().zip(&bytes[done..]).take_while(|(a, b)| a == b).count();
            panic!("byte {} of {} from {start} on is wrong", done + same, bytes.len());
        }
        done += piece.len();
    }
}

pub fn patterned(start: usize, len: usize) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    fill(start, &mut buffer);
    buffer
}
