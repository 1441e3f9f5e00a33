//! The fuzzer's bytes, read as choices.

use placewire::ReadDepths;
use placewire::internals::LoopbackSettings;

/// Reads as zeros once it is used up. Zero is always the tamest choice.
pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// True for one value in sixteen.
    pub fn rarely(&mut self) -> bool {
        self.byte() % 16 == 15
    }

    pub fn number(&mut self) -> u16 {
        u16::from_be_bytes([self.byte(), self.byte()])
    }

    pub fn word(&mut self) -> u64 {
        u64::from_be_bytes([(); 8].map(|()| self.byte()))
    }

    pub fn up_to(&mut self, most: usize) -> usize {
        usize::from(self.number()) % (most + 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Up to `most` of the script's own bytes.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let len = self.up_to(most).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    /// Mostly short, and now and then longer than a marker interval or a segment.
    pub fn length(&mut self) -> usize {
        let most = self.pick(&[8, 64, 64, 64, 200, 200, 600, 2000]);
        self.up_to(most)
    }

    pub fn settings(&mut self) -> LoopbackSettings {
        let mut depth = || self.pick(&[16, 0, 1, 2, 1024]);
        LoopbackSettings {
            read_depths: ReadDepths { incoming: depth(), outgoing: depth() },
            initiator: self.flag(),
            enhanced: self.flag(),
            peer_to_peer: self.flag(),
            crc: self.flag(),
            markers: self.flag(),
            segment_size: self.pick(&[1448, 48, 535, 8948]),
            output_limit: self.pick(&[1 << 20, 1, 600]),
        }
    }
}
