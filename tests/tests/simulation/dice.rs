//! The source of every choice that a seed makes.

use std::sync::LazyLock;
use std::time::Duration;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// Payloads are cut from this, which is much cheaper than drawing each byte.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 4 << 20];
    ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut noise);
    noise
});

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// Other dice, whose throws leave those of these as they are.
    pub fn fork(&self) -> Self {
        let mut other = self.0.clone();
        other.set_stream(1);
        Self(other)
    }

    pub fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() % limit as u64) as usize
    }

    pub fn up_to(&mut self, most: usize) -> usize {
        self.below(most + 1)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn micros_up_to(&mut self, most: usize) -> Duration {
        Duration::from_micros(self.up_to(most) as u64)
    }

    pub fn bytes(&mut self, len: usize) -> &'static [u8] {
        &NOISE[self.up_to(NOISE.len() - len)..][..len]
    }

    /// The lengths of some pieces that add up to `len`. Any of them may be empty.
    pub fn cut(&mut self, len: usize) -> Vec<usize> {
        let count = self.pick(&[1, 1, 1, 1, 1, 1, 2, 2, 3, 5, placewire::limits::MAX_PIECES]);
        let mut edges: Vec<_> = (1..count).map(|_| self.up_to(len)).chain([0, len]).collect();
        edges.sort_unstable();
        edges.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// The tagged offset of a region's first byte. Some regions straddle 2^32 or 2^63.
    pub fn base(&mut self) -> u64 {
        let any = self.word() >> 1;
        self.pick(&[0, any, (1 << 32) - 1000, (1 << 63) - 1000])
    }
}
