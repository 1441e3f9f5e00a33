//! Mapped files: whole, cut short, and on a disk that stands still.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use linux_raw_sys::general::{
    UFFD_API, UFFDIO_REGISTER_MODE_MISSING, uffdio_api, uffdio_range, uffdio_register,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER};
use placewire::{Access, ErrorKind, MappedFile, Transport};
use rustix::fs::{Advice, MemfdFlags};
use rustix::ioctl::{Opcode, Updater, ioctl};

use crate::rig::*;

/// On a disk, and in no cache.
fn cold_file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all(bytes).and_then(|()| file.sync_all()).unwrap();
    rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    file
}

#[tokio::test]
async fn a_file_is_read_sent_and_written_into() {
    for transport in TRANSPORTS {
        let (near, far) = connected(transport).await;
        let bytes = patterned(0, 9 * MIB + 5);
        let cold = || MappedFile::new(&cold_file(&bytes)).unwrap();
        let region = far.register_file(&cold(), Access::REMOTE_READ).unwrap();
        assert!(soon(near.read(region.span())).await.unwrap()[..] == bytes);
        let part = cold().slice(1..).slice(MIB..=2 * MIB);
        let (_, message) = soon(async { tokio::join!(far.send(&part), next(&near)) }).await;
        assert!(message == bytes[MIB + 1..2 * MIB + 2]);

        let sink = cold_file(&vec![0; 2000]);
        let mapped = MappedFile::new(&sink).unwrap();
        soon(near.read_into(mapped.slice(..1000), region.span())).await.unwrap();
        let open = near.register_file(&mapped.slice(1000..), Access::REMOTE_WRITE).unwrap();
        far.write(region.span().slice(1000, 1000), open.span()).await.unwrap();
        far.send("done").await.unwrap();
        next(&near).await;
        let mut stored = [0; 2000];
        sink.read_exact_at(&mut stored, 0).unwrap();
        assert!(stored == bytes[..2000] && open.deregister().is_empty());
    }
}

#[tokio::test]
async fn what_cannot_be_mapped_or_written_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), 0o600.into()).unwrap();
    for (name, cause) in
        [("absent", "No such file"), ("pipe", "regular file"), ("", "regular file")]
    {
        let error = MappedFile::open(path(name)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains(name), "{error}");
    }
    let error = MappedFile::new(&File::create(path("empty")).unwrap()).unwrap_err();
    assert!(error.to_string().contains("open for reading"), "{error}");

    let (near, far) = connected(Transport::Shm).await;
    let empty = MappedFile::open(path("empty")).unwrap();
    soon(near.send(&empty)).await.unwrap();
    assert_eq!(next(&far).await, b"");
    let refusal = far.register_file(&empty, Access::REMOTE_WRITE).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::LocalProtection);
}

#[tokio::test]
async fn a_file_that_is_cut_short_ends_its_readers_connection_and_no_other() {
    for transport in TRANSPORTS {
        let ends = Ends::new(builder(transport)).await;
        let ((near, far), (other, other_far)) = (ends.connect().await, ends.connect().await);
        let file = cold_file(&patterned(1, MIB));
        let region =
            far.register_file(&MappedFile::new(&file).unwrap(), Access::REMOTE_READ).unwrap();
        file.set_len(200_000).unwrap();
        assert!(
            soon(near.read(region.span().slice(0, 50_000))).await.unwrap()[..]
                == patterned(1, 50_000)
        );
        assert_eq!(
            soon(near.read(region.span())).await.unwrap_err().kind(),
            ErrorKind::TerminateReceived
        );
        other.send("still here").await.unwrap();
        assert_eq!(next(&other_far).await, b"still here");
    }
}

/// Whoever touches a hole in the mapping of the memory file `name` waits, until the result is dropped.
#[expect(unsafe_code)]
fn hold_faults(name: &str) -> OwnedFd {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.contains(name)).unwrap();
    let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
    let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
    let mut api = uffdio_api { api: UFFD_API.into(), features: 0, ioctls: 0 };
    let range = uffdio_range { start, len: end - start };
    let mut terms = uffdio_register { range, mode: UFFDIO_REGISTER_MODE_MISSING.into(), ioctls: 0 };
    // It needs no privilege for faults in user mode alone.
    let flags =
        rustix::mm::UserfaultfdFlags::from_bits_retain(1) | rustix::mm::UserfaultfdFlags::CLOEXEC;
    // SAFETY: each request has the structure of its kind, and faults are only delayed.
    unsafe {
        let faults = rustix::mm::userfaultfd(flags).unwrap();
        ioctl(&faults, Updater::<{ UFFDIO_API as Opcode }, _>::new(&mut api)).unwrap();
        ioctl(&faults, Updater::<{ UFFDIO_REGISTER as Opcode }, _>::new(&mut terms)).unwrap();
        faults
    }
}

#[tokio::test]
async fn cold_pages_hold_up_only_the_connection_that_needs_them() {
    for transport in TRANSPORTS {
        let ends = Ends::new(builder(transport)).await;
        let [(reader, _far), (_near, sender), (other, _other_far)] =
            [ends.connect().await, ends.connect().await, ends.connect().await];
        let file = File::from(rustix::fs::memfd_create("slow-disk", MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(&patterned(0, MIB), 0)
            .and_then(|()| file.set_len(2 * MIB as u64))
            .unwrap();
        let mapped = MappedFile::new(&file).unwrap();
        let region = ends.server.domain().register_file(&mapped, Access::REMOTE_READ).unwrap();
        let (disk, (release, released)) = (hold_faults("slow-disk"), std::sync::mpsc::channel());
        // An engine that touched a hole would block this runtime too.
        let holder = std::thread::spawn(move || (released.recv_timeout(PATIENCE).is_ok(), disk).0);
        let meanwhile = async {
            for _ in 0..20 {
                let warm = other.read(region.span().slice(0, 4096)).await.unwrap();
                assert!(warm[..] == patterned(0, 4096));
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            assert!(reader.info().bytes_received <= MIB as u64 && sender.info().bytes_sent == 0);
            release.send(()).unwrap();
        };
        let cold = mapped.slice(MIB..MIB + 100);
        let (read, sent, ()) =
            soon(async { tokio::join!(reader.read(region.span()), sender.send(cold), meanwhile) })
                .await;
        assert!(holder.join().unwrap() && sent.is_ok());
        assert!(read.unwrap()[..] == [patterned(0, MIB), vec![0; MIB]].concat());
    }
}
