//! Records what passes through a port, which no capture on the interface would see.

use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};

use crate::{Frame, Mac, Port, PortCounters};

/// The most that Wireshark accepts, and more than any frame.
const SNAPSHOT_LEN: u32 = 262_144;

/// A [`Port`] that writes each frame, in either direction, to a pcap file.
///
/// The file is up to date after each batch. It offers no checksum offload, so that the file holds
/// the checksums of the wire.
pub struct Capture {
    port: Box<dyn Port>,
    recorder: Recorder,
    /// The port's own reservation cannot be read back, so frames are built here.
    outgoing: Vec<u8>,
}

impl Capture {
    /// Starts recording. If the recorder fails, the port carries on.
    pub fn new(port: Box<dyn Port>, recorder: Recorder) -> Self {
        Self { outgoing: Vec::with_capacity(port.max_frame()), port, recorder }
    }
}

/// A pcap file of Ethernet frames, which its clones share. It is empty after a failure.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Option<Recording>>>);

type Writer = PcapWriter<BufWriter<Box<dyn Write + Send>>>;

struct Recording {
    writer: Writer,
    on_failure: Box<dyn FnOnce(io::Error) + Send>,
}

fn io_error(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(error) => error,
        error => io::Error::other(error),
    }
}

impl Recorder {
    /// Writes the file's header. If a later write fails, `on_failure` is told, and it is the last.
    pub fn new(
        file: impl Write + Send + 'static,
        on_failure: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<Self> {
        let header = PcapHeader {
            snaplen: SNAPSHOT_LEN,
            ts_resolution: PcapTsResolution::NanoSecond,
            ..PcapHeader::default()
        };
        let file: Box<dyn Write + Send> = Box::new(file);
        let file = BufWriter::with_capacity(SNAPSHOT_LEN as usize, file);
        let mut writer = PcapWriter::with_header(file, header).map_err(io_error)?;
        writer.flush().map_err(io_error)?;
        let recording = Recording { writer, on_failure: Box::new(on_failure) };
        Ok(Self(Arc::new(Mutex::new(Some(recording)))))
    }

    /// Adds a frame, with the present time.
    pub fn record(&self, frame: &[u8]) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.write(|writer| {
            writer.write_packet(&PcapPacket::new(now, frame.len() as u32, frame)?).map(drop)
        });
    }

    /// Brings the file up to date.
    pub fn flush(&self) {
        self.write(PcapWriter::flush);
    }

    fn write(&self, write: impl FnOnce(&mut Writer) -> Result<(), PcapWriteError>) {
        let mut recording = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Err(error)) = recording.as_mut().map(|recording| write(&mut recording.writer))
            && let Some(recording) = recording.take()
        {
            (recording.on_failure)(io_error(error));
        }
    }
}

impl Port for Capture {
    fn mac(&self) -> Mac {
        self.port.mac()
    }

    fn max_frame(&self) -> usize {
        self.port.max_frame()
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        self.port.steer(local, remote)
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        self.port.unsteer(local, remote);
    }

    fn receive(&mut self) -> usize {
        let frames = self.port.receive();
        (0..frames).for_each(|index| self.recorder.record(self.port.frame(index).bytes));
        if frames > 0 {
            self.recorder.flush();
        }
        frames
    }

    fn frame(&self, index: usize) -> Frame<'_> {
        self.port.frame(index)
    }

    fn release(&mut self) {
        self.port.release();
    }

    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.outgoing.clear();
        self.port.reserve(len)?;
        self.outgoing.resize(len, 0);
        Some(&mut self.outgoing)
    }

    fn commit(&mut self, len: usize) {
        if let Some(frame) = self.outgoing.get(..len)
            && let Some(room) = self.port.reserve(len)
        {
            room.copy_from_slice(frame);
            self.port.commit(len);
            self.recorder.record(frame);
        }
        self.outgoing.clear();
    }

    fn flush(&mut self) -> bool {
        let is_done = self.port.flush();
        self.recorder.flush();
        is_done
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        self.port.descriptor(queue)
    }

    fn counters(&self) -> PortCounters {
        self.port.counters()
    }
}
