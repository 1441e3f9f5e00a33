//! What a sender makes of ECN-Echo (RFC 3168 §6.1.2), and DCTCP's estimate of it (RFC 8257 §3.3).

/// The weight of the latest round trip.
const GAIN: f64 = 1.0 / 16.0;

pub(super) struct Echoes {
    /// The share of bytes that met congestion.
    alpha: f64,
    /// The bytes that were delivered in this round trip, and those of them that were marked.
    delivered: u64,
    marked: u64,
    round_end: u64,
    /// Echoes of what was sent before here have been answered.
    answered_until: u64,
    /// The next new segment carries CWR, which a receiver of RFC 3168 waits for to end its echo.
    pub owes_cwr: bool,
}

impl Echoes {
    pub(super) fn new() -> Self {
        Self {
            alpha: 1.0,
            delivered: 0,
            marked: 0,
            round_end: 0,
            answered_until: 0,
            owes_cwr: false,
        }
    }

    /// Takes in an ACK of `position`, while `next` is the next to be sent. Once in a round trip
    /// with an echo, it returns the share of bytes that meet congestion.
    #[inline]
    pub(super) fn on_ack(
        &mut self,
        (position, next): (u64, u64),
        delivered: u64,
        has_echo: bool,
    ) -> Option<f64> {
        self.delivered += delivered;
        self.marked += if has_echo { delivered } else { 0 };
        if position > self.round_end && self.delivered > 0 {
            self.alpha += GAIN * (self.marked as f64 / self.delivered as f64 - self.alpha);
            // Or it would end among the subnormal numbers, which are slow.
            self.alpha = self.alpha.max(f64::EPSILON);
            (self.delivered, self.marked, self.round_end) = (0, 0, next);
        }
        (has_echo && position > self.answered_until).then(|| {
            (self.answered_until, self.owes_cwr) = (next, true);
            self.alpha
        })
    }
}
