//! The STags of an endpoint, and the one check that guards all registered memory (RFC 5042 §6).

use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::access::READ_ONLY;
use super::{Access, Buffer, Grant, Span};
use crate::{Error, ErrorKind, Result};

/// Who asks for memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) domain: u64,
    /// 0, which no queue pair has, for a shared receive queue.
    pub(crate) queue_pair: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denied {
    #[error("is not registered")]
    Unknown,
    #[error("belongs to another protection domain or connection")]
    Foreign,
    #[error("was not registered with that right")]
    Rights,
    #[error("has no such range")]
    Bounds,
    #[error("has no such range")]
    Wrap,
}

struct Region {
    buffer: Buffer,
    domain: u64,
    stag: u32,
    /// The STags of the valid windows into it.
    windows: FxHashSet<u32>,
}

/// What an STag opens: a region, or a window into one.
#[derive(Clone, Copy)]
struct Tag {
    /// `None` once invalidated. The STag stays taken until its handle lets go.
    region: Option<usize>,
    start: usize,
    len: u64,
    domain: u64,
    grant: Grant,
}

impl Tag {
    #[inline]
    fn region_for(&self, scope: Scope) -> Result<usize, Denied> {
        let region = self.region.ok_or(Denied::Unknown)?;
        let ours = self.grant.queue_pair.is_none_or(|only| only == scope.queue_pair);
        if ours && self.domain == scope.domain { Ok(region) } else { Err(Denied::Foreign) }
    }
}

/// What a window of the verbs is to open, once the work before it has gone out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub(crate) window: u32,
    /// The STag of the region. With a `len` of 0 it does not count, and the window opens nothing.
    pub(crate) region: u32,
    pub(crate) start: usize,
    pub(crate) len: usize,
    pub(crate) grant: Grant,
}

pub(crate) struct RegionTable {
    regions: Slab<Region>,
    /// Call [`RegionTable::tags_mut`] before any change.
    tags: FxHashMap<u32, Tag>,
    /// A copy of the one that was last located.
    recent: Option<(u32, Tag)>,
    /// How many live queue pairs each protection domain has.
    streams: FxHashMap<u64, usize>,
    /// The queue pairs whose peers have only these rights, whatever an STag grants.
    restricted: FxHashMap<u64, Access>,
    /// The latest STag of each window of the verbs, by the upper 24 bits, which all of them share.
    windows: FxHashMap<u32, Option<u32>>,
    random: ChaCha12Rng,
    max_tags: usize,
}

impl RegionTable {
    pub(crate) fn new(seed: [u8; 32], max_tags: usize) -> Self {
        Self {
            regions: Slab::new(),
            tags: FxHashMap::default(),
            recent: None,
            streams: FxHashMap::default(),
            restricted: FxHashMap::default(),
            windows: FxHashMap::default(),
            random: ChaCha12Rng::from_seed(seed),
            max_tags,
        }
    }

    fn tags_mut(&mut self) -> &mut FxHashMap<u32, Tag> {
        self.recent = None;
        &mut self.tags
    }

    /// The buffer behind `span` and the span's place in it, if `scope` has the `rights`.
    #[inline(always)]
    pub(crate) fn locate(
        &mut self,
        scope: Scope,
        span: Span,
        rights: Access,
    ) -> Result<(&mut Buffer, usize), Denied> {
        let (_, tag) = match &self.recent {
            Some(recent) if recent.0 == span.stag => recent,
            _ => &*self
                .recent
                .insert((span.stag, *self.tags.get(&span.stag).ok_or(Denied::Unknown)?)),
        };
        let tag = *tag;
        let region = tag.region_for(scope)?;
        if !tag.grant.access.contains(rights) || self.withholds(scope, rights) {
            return Err(Denied::Rights);
        }
        let end = span.offset.checked_add(span.len).ok_or(Denied::Wrap)?;
        if span.offset < tag.grant.base || end - tag.grant.base > tag.len {
            return Err(Denied::Bounds);
        }
        Ok((&mut self.regions[region].buffer, tag.start + (span.offset - tag.grant.base) as usize))
    }

    #[inline(always)]
    fn withholds(&self, scope: Scope, rights: Access) -> bool {
        rights.is_remote()
            && self.restricted.get(&scope.queue_pair).is_some_and(|left| !left.contains(rights))
    }

    /// Leaves the peer of `queue_pair` only `rights`. `None` lifts that.
    pub(crate) fn restrict(&mut self, queue_pair: u64, rights: Option<Access>) {
        match rights {
            Some(rights) => self.restricted.insert(queue_pair, rights),
            None => self.restricted.remove(&queue_pair),
        };
    }

    /// An STag that nobody can guess (RFC 5040 §8.1.1). Never 0, which some adapters refuse, nor
    /// one that becomes 0 when a program counts its low byte up.
    pub(crate) fn unused_stag(&mut self) -> u32 {
        loop {
            let stag = self.random.next_u32();
            if stag > 0xff
                && !self.tags.contains_key(&stag)
                && !self.windows.contains_key(&(stag & !0xff))
            {
                return stag;
            }
        }
    }

    /// Whether `buffer` can be registered on these terms.
    pub(crate) fn admit_buffer(&self, buffer: &Buffer, grant: Grant) -> Result<()> {
        check_writable(buffer, grant)?;
        self.admit(buffer.size() as u64, grant)
    }

    /// Whether `len` more bytes can be registered on these terms.
    fn admit(&self, len: u64, grant: Grant) -> Result<()> {
        if self.tags.len() >= self.max_tags {
            let text =
                format!("this endpoint has its limit of {} regions and windows", self.max_tags);
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        self.check_grant(len, grant)
    }

    fn check_grant(&self, len: u64, grant: Grant) -> Result<()> {
        if let Some(stag) = grant.stag.filter(|stag| *stag == 0 || self.tags.contains_key(stag)) {
            return Err(Error::new(ErrorKind::InUse, format!("STag {stag:#x} is not free")));
        }
        check_base(len, grant)
    }

    /// Returns the region's key and span. Call [`RegionTable::admit_buffer`] first.
    pub(crate) fn register(&mut self, domain: u64, buffer: Buffer, grant: Grant) -> (usize, Span) {
        let len = buffer.size() as u64;
        let key = self.regions.insert(Region { buffer, domain, stag: 0, windows: <_>::default() });
        let span = self.add_tag(key, 0, len, grant);
        self.regions[key].stag = span.stag;
        (key, span)
    }

    /// Replaces the region's STag, and ends its windows.
    pub(crate) fn reregister(&mut self, key: usize, grant: Grant) -> Result<Span> {
        let len = self.regions[key].buffer.size() as u64;
        check_writable(&self.regions[key].buffer, grant)?;
        self.check_grant(len, grant)?;
        // Made while the old STag is still taken, so that the two differ.
        let span = self.add_tag(key, 0, len, grant);
        self.revoke(key);
        self.regions[key].stag = span.stag;
        Ok(span)
    }

    pub(crate) fn deregister(&mut self, key: usize) -> Buffer {
        self.revoke(key);
        self.regions[key].buffer.end_loans();
        self.regions.remove(key).buffer
    }

    pub(crate) fn buffer(&mut self, key: usize) -> &mut Buffer {
        &mut self.regions[key].buffer
    }

    /// Opens `len` bytes at `start` of a region under an STag of their own.
    pub(crate) fn bind(
        &mut self,
        key: usize,
        start: usize,
        len: usize,
        grant: Grant,
    ) -> Result<Span> {
        self.admit(len as u64, grant)?;
        self.check_window(key, start, len, grant)?;
        let span = self.add_tag(key, start, len as u64, grant);
        self.regions[key].windows.insert(span.stag);
        Ok(span)
    }

    fn check_window(&self, key: usize, start: usize, len: usize, grant: Grant) -> Result<()> {
        let region = &self.regions[key];
        let size = region.buffer.size();
        if start > size || len > size - start {
            let text =
                format!("a window of {len} bytes at {start} does not fit a region of {size}");
            return Err(Error::invalid(text));
        }
        let Some(whole) = self.tags.get(&region.stag).filter(|tag| tag.region.is_some()) else {
            return Err(Error::invalid("the region was invalidated; register it again first"));
        };
        let writable = |access: Access| access.contains(Access::LOCAL_WRITE);
        if writable(grant.access) && !writable(whole.grant.access) {
            return Err(Error::invalid("a writable window needs a region with local write access"));
        }
        Ok(())
    }

    pub(crate) fn has_windows(&self, key: usize) -> bool {
        !self.regions[key].windows.is_empty()
    }

    /// Reserves the 256 STags from the result on.
    pub(crate) fn allocate_window(&mut self) -> u32 {
        loop {
            let window = self.unused_stag() & !0xff;
            if (window..=window | 0xff).all(|stag| !self.tags.contains_key(&stag)) {
                self.windows.insert(window, None);
                return window;
            }
        }
    }

    pub(crate) fn free_window(&mut self, window: u32) {
        if let Some(Some(stag)) = self.windows.remove(&window) {
            self.unbind(stag);
        }
    }

    fn region_of(&self, binding: Binding) -> Result<usize> {
        let region = self.tags.get(&binding.region).and_then(|tag| tag.region);
        region.ok_or(Error::invalid("the window's region is no longer registered"))
    }

    pub(crate) fn check_binding(&self, binding: Binding) -> Result<()> {
        let Binding { start, len, grant, .. } = binding;
        if len == 0 {
            Ok(())
        } else {
            self.check_window(self.region_of(binding)?, start, len, grant)
        }
    }

    /// A window that serves one queue pair alone has to be invalidated first.
    pub(crate) fn rebind(&mut self, binding: Binding) -> Result<()> {
        let Binding { window, start, len, grant, .. } = binding;
        let old = *self.windows.get(&window).ok_or(Error::invalid("the window was deallocated"))?;
        if let Some(old) = old {
            if grant.queue_pair.is_some() && self.is_valid(old) {
                return Err(Error::invalid("the window is bound; invalidate it first"));
            }
            self.unbind(old);
            self.windows.insert(window, None);
        }
        if len > 0 {
            let span = self.bind(self.region_of(binding)?, start, len, grant)?;
            self.windows.insert(window, Some(span.stag));
        }
        Ok(())
    }

    pub(crate) fn unbind(&mut self, stag: u32) {
        self.invalidate(stag);
        self.tags_mut().remove(&stag);
    }

    pub(crate) fn is_valid(&self, stag: u32) -> bool {
        self.tags.get(&stag).is_some_and(|tag| tag.region.is_some())
    }

    /// Whether local work of `scope` may invalidate `stag`.
    pub(crate) fn check_invalidate(&self, scope: Scope, stag: u32) -> Result<(), Denied> {
        self.tags.get(&stag).ok_or(Denied::Unknown)?.region_for(scope).map(drop)
    }

    /// Whether the peer of `scope` may: only an STag that is open to it, and that no other
    /// stream depends on (RFC 5040 §8.1.1).
    pub(crate) fn check_remote_invalidate(&self, scope: Scope, stag: u32) -> Result<(), Denied> {
        let tag = self.tags.get(&stag).ok_or(Denied::Unknown)?;
        let region = &self.regions[tag.region_for(scope)?];
        let shared = tag.grant.queue_pair.is_none() && self.streams.get(&scope.domain) > Some(&1);
        let has_windows = region.stag == stag && !region.windows.is_empty();
        if shared || has_windows || !tag.grant.access.is_remote() {
            return Err(Denied::Rights);
        }
        Ok(())
    }

    /// A region takes its windows with it.
    pub(crate) fn invalidate(&mut self, stag: u32) {
        let Some(key) = self.tags_mut().get_mut(&stag).and_then(|tag| tag.region.take()) else {
            return;
        };
        let region = &mut self.regions[key];
        if !region.windows.remove(&stag) {
            for window in region.windows.drain() {
                self.tags.entry(window).and_modify(|tag| tag.region = None);
            }
        }
    }

    pub(crate) fn add_stream(&mut self, domain: u64) {
        *self.streams.entry(domain).or_default() += 1;
    }

    pub(crate) fn remove_stream(&mut self, domain: u64) {
        match self.streams.get_mut(&domain) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.streams.remove(&domain)),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.tags.len()
    }

    fn add_tag(&mut self, key: usize, start: usize, len: u64, grant: Grant) -> Span {
        let stag = grant.stag.unwrap_or_else(|| self.unused_stag());
        let domain = self.regions[key].domain;
        self.tags_mut().insert(stag, Tag { region: Some(key), start, len, domain, grant });
        Span { stag, offset: grant.base, len }
    }

    fn revoke(&mut self, key: usize) {
        self.unbind(self.regions[key].stag);
    }
}

fn check_base(len: u64, grant: Grant) -> Result<()> {
    let wraps = || Error::invalid(format!("{len} bytes from offset {:#x} pass 2^64", grant.base));
    grant.base.checked_add(len).map(drop).ok_or_else(wraps)
}

fn check_writable(buffer: &Buffer, grant: Grant) -> Result<()> {
    let is_refused = buffer.is_read_only() && grant.access.contains(Access::LOCAL_WRITE);
    if is_refused { Err(READ_ONLY) } else { Ok(()) }
}
