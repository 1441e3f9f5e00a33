//! SYN cookies (RFC 4987 §3.6): a SYN's options in the low byte of our sequence number, and a keyed
//! hash in the rest.

use placewire_sys::Time;

use super::addresses::FourTuple;
use super::handshake::Secret;
use super::header::Offer;
use super::timing::COOKIE_PERIOD;

const SEGMENT_SIZES: [u16; 8] = [216, 536, 1220, 1360, 1440, 1460, 8940, 8960];
const NO_SCALE: u8 = 15;

fn period(now: Time) -> u64 {
    now.0 / COOKIE_PERIOD.as_nanos() as u64
}

fn seal(secret: &Secret, period: u64, ends: &FourTuple, peer_syn: u32, options: u8) -> u32 {
    (secret.hash((period, ends, peer_syn, options)) as u32) << 8 | u32::from(options)
}

pub(super) fn bake(
    secret: &Secret,
    now: Time,
    ends: &FourTuple,
    peer_syn: u32,
    offer: Offer,
) -> u32 {
    let size = SEGMENT_SIZES.iter().rposition(|&size| size <= offer.mss.unwrap_or(536));
    let scale = offer.window_scale.unwrap_or(NO_SCALE);
    let options = (size.unwrap_or(0) as u8) << 5 | u8::from(offer.sack) << 4 | scale;
    seal(secret, period(now), ends, peer_syn, options)
}

/// The offer in a cookie, if it is a fresh one of ours.
pub(super) fn check(
    secret: &Secret,
    now: Time,
    ends: &FourTuple,
    syn: u32,
    cookie: u32,
) -> Option<Offer> {
    let options = cookie as u8;
    let fits = |age| seal(secret, period(now).wrapping_sub(age), ends, syn, options) == cookie;
    (fits(0) || fits(1)).then(|| Offer {
        mss: Some(SEGMENT_SIZES[usize::from(options >> 5)]),
        window_scale: Some(options & 0xf).filter(|&scale| scale != NO_SCALE),
        sack: options & 0x10 != 0,
    })
}
