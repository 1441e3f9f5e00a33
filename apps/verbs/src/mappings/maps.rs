//! The mappings of this process, as the kernel lists them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use linux_raw_sys::general::procmap_query;
use linux_raw_sys::general::procmap_query_flags::*;
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::mm::{MsyncFlags, msync};
use rustix::param::page_size;

const PROCMAP_QUERY: Opcode = opcode::read_write::<procmap_query>(b'f', 17);

pub struct Mapping {
    pub pages: Range<usize>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_shared: bool,
    /// 0 for private anonymous memory.
    pub inode: u64,
}

/// The pages that hold the `len` bytes at `start`. `None` if they pass the end of the addresses.
pub fn whole_pages(start: usize, len: usize) -> Option<Range<usize>> {
    let end = start.checked_add(len)?.checked_next_multiple_of(page_size())?;
    Some(start - start % page_size()..end)
}

/// The mappings under `pages`, in order. `None` if they leave a gap.
pub fn covering(pages: &Range<usize>) -> Option<Vec<Mapping>> {
    let Ok(mappings) = adjoining(pages) else { return guess(pages) };
    (mappings.last()?.pages.end >= pages.end).then_some(mappings)
}

/// The mappings from the start of `pages` on, up to their end or the first gap.
pub fn adjoining(pages: &Range<usize>) -> io::Result<Vec<Mapping>> {
    // /proc/self/maps is empty once the main thread has ended.
    let file = File::open("/proc/thread-self/maps")?;
    let (mut found, mut at, mut lines) = (Vec::new(), pages.start, None);
    while at < pages.end {
        let mapping = match query(&file, at) {
            Ok(mapping) => Some(mapping),
            Err(Errno::NOENT) => None,
            // Before Linux 6.11 there is only the text.
            Err(_) => read(lines.get_or_insert_with(|| BufReader::new(&file)), at)?,
        };
        let Some(mapping) = mapping else { break };
        at = mapping.pages.end;
        found.push(mapping);
    }
    Ok(found)
}

fn query(file: &File, address: usize) -> Result<Mapping, Errno> {
    // SAFETY: the structure holds only numbers.
    let mut query: procmap_query = unsafe { std::mem::zeroed() };
    (query.size, query.query_addr) = (size_of::<procmap_query>() as u64, address as u64);
    // SAFETY: the request takes this structure, which asks for neither a name nor a build id.
    unsafe { ioctl(file, Updater::<PROCMAP_QUERY, _>::new(&mut query)) }?;
    let has = |flag| query.vma_flags & flag as u64 != 0;
    Ok(Mapping {
        pages: query.vma_start as usize..query.vma_end as usize,
        is_readable: has(PROCMAP_QUERY_VMA_READABLE),
        is_writable: has(PROCMAP_QUERY_VMA_WRITABLE),
        is_shared: has(PROCMAP_QUERY_VMA_SHARED),
        inode: query.inode,
    })
}

/// Reads on to the mapping that holds `address`.
fn read(lines: &mut impl BufRead, address: usize) -> io::Result<Option<Mapping>> {
    let mut line = Vec::new();
    while lines.read_until(b'\n', &mut line)? > 0 {
        let mapping = parse(&String::from_utf8_lossy(&line)).ok_or(io::ErrorKind::InvalidData)?;
        if mapping.pages.end > address {
            return Ok((mapping.pages.start <= address).then_some(mapping));
        }
        line.clear();
    }
    Ok(None)
}

fn parse(line: &str) -> Option<Mapping> {
    let (mut columns, hex) = (line.split(' '), |text| usize::from_str_radix(text, 16).ok());
    let ((start, end), rights) = (columns.next()?.split_once('-')?, columns.next()?);
    Some(Mapping {
        pages: hex(start)?..hex(end)?,
        is_readable: rights.contains('r'),
        is_writable: rights.contains('w'),
        is_shared: rights.contains('s'),
        inode: columns.nth(2)?.trim_end().parse().ok()?,
    })
}

/// Without /proc, all that we can learn is whether the pages are mapped. They may be a file's.
fn guess(pages: &Range<usize>) -> Option<Vec<Mapping>> {
    // SAFETY: an asynchronous msync only checks that the range is mapped.
    unsafe { msync(pages.start as *mut _, pages.len(), MsyncFlags::ASYNC) }.ok()?;
    let (pages, inode) = (pages.clone(), u64::MAX);
    Some(vec![Mapping { pages, is_readable: true, is_writable: true, is_shared: false, inode }])
}
