//! DPDK's environment (EAL), which starts once in a process, and the one port that it is given.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use placewire_sys::thread;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::driver::Driver;
use super::error::Cause;
use super::memory::MemoryFile;
use super::shim::{self, check, pw_device_info};

struct Eal {
    arguments: Vec<String>,
    /// The error number, if it did not start.
    failure: Option<i32>,
    /// How to find the port's device again after it has been closed.
    known: Option<pw_device_info>,
    memory: Option<MemoryFile>,
    is_owned: bool,
}

static EAL: Mutex<Option<Eal>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<Eal>> {
    EAL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sole right to the process's port.
pub(super) struct PortOwner {
    pub info: pw_device_info,
}

impl PortOwner {
    /// Starts DPDK unless it is running.
    pub fn take(arguments: &str) -> Result<Self, Cause> {
        let arguments = shlex::split(arguments)
            .filter(|_| !arguments.contains('\0'))
            .ok_or(Cause::Unreadable)?;
        let mut eal = lock();
        let eal = eal.get_or_insert_with(|| {
            let failure = start(&arguments).err().map(|e| e.raw_os_error().unwrap_or(libc::EINVAL));
            // SAFETY: DPDK has just started.
            let memory = failure.is_none().then(|| unsafe { MemoryFile::find() }).flatten();
            Eal { arguments: arguments.clone(), failure, known: None, memory, is_owned: false }
        });
        match eal.failure {
            _ if eal.arguments != arguments => return Err(Cause::OtherArguments),
            _ if eal.is_owned => return Err(Cause::InUse),
            Some(code) => return Err(Cause::Eal(io::Error::from_raw_os_error(code))),
            None => {}
        }
        let info = match (describe(), &eal.known) {
            (Err(Cause::NoPort), Some(pw_device_info { bus, name, arguments, .. })) => {
                // SAFETY: DPDK is running, and the shim ended each of these with a NUL.
                unsafe { shim::pw_probe(bus.as_ptr(), name.as_ptr(), arguments.as_ptr()) };
                describe()
            }
            (found, _) => found,
        }?;
        eal.known = Some(info);
        let info = choose_memif_settings(info, eal.memory.as_ref())?;
        eal.is_owned = true;
        Ok(Self { info })
    }

    /// To be called once a zero-copy port has connected, before another file takes the number.
    pub fn restore_memory_file(&self) {
        if let Some(Eal { memory: Some(memory), .. }) = &*lock() {
            memory.restore();
        }
    }
}

/// memif's mode and rings are fixed when its device is made, so a change takes a new device.
fn choose_memif_settings(
    info: pw_device_info,
    memory: Option<&MemoryFile>,
) -> Result<pw_device_info, Cause> {
    let driver = Driver::of(&info);
    let is_usable = || memory.is_none_or(MemoryFile::restore) && driver.has_ring_for_zero_copy();
    let mode = (driver.is_zero_copy() && !is_usable()).then_some("zero-copy=no");
    let choice = Vec::from_iter(mode.into_iter().chain(driver.ring_choice())).join(",");
    if choice.is_empty() {
        return Ok(info);
    }
    let arguments = CString::new(driver.arguments_with(&choice)).map_err(|_| Cause::Unreadable)?;
    // SAFETY: DPDK is running, nobody has the port open, and these are C strings.
    unsafe {
        shim::pw_remove();
        shim::pw_probe(info.bus.as_ptr(), info.name.as_ptr(), arguments.as_ptr());
    }
    describe()
}

impl Drop for PortOwner {
    fn drop(&mut self) {
        if let Some(eal) = &mut *lock() {
            eal.is_owned = false;
        }
    }
}

fn describe() -> Result<pw_device_info, Cause> {
    // SAFETY: it holds only numbers.
    let mut info = unsafe { std::mem::zeroed() };
    // SAFETY: DPDK is running, and the pointer is to a live value.
    match unsafe { shim::pw_describe(&mut info) } {
        1 => Ok(info),
        ports @ 2.. => Err(Cause::ManyPorts(ports)),
        _ => Err(Cause::NoPort),
    }
}

/// DPDK pins the thread that starts it, so it is given one of its own.
fn start(given: &[String]) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpu = (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap_or(0);
    let arguments: Vec<CString> =
        with_defaults(given, cpu).into_iter().map(CString::new).collect::<Result<_, _>>()?;
    let thread = thread::spawn("placewire-eal", move || {
        // DPDK keeps pointers into its arguments for good.
        let pointers = arguments.into_iter().map(CString::into_raw).chain([std::ptr::null_mut()]);
        let pointers = pointers.collect::<Vec<_>>().leak();
        // SAFETY: these are C strings and a null, and nothing else is starting DPDK.
        unsafe { shim::pw_start_eal(pointers.len() as c_int - 1, pointers.as_mut_ptr()) }
    })?;
    check(thread.join().unwrap_or(-libc::EINVAL)).map(drop)
}

/// Unless it is told otherwise, DPDK is to start no worker, leave no file and report only errors.
fn with_defaults(given: &[String], cpu: usize) -> Vec<String> {
    let has =
        |options: &[&str]| given.iter().any(|word| options.iter().any(|o| word.starts_with(o)));
    let mut arguments = vec!["placewire".to_owned()];
    let mut add_unless = |options: &[&str], default: &str| {
        arguments.extend((!has(options)).then(|| default.to_owned()));
    };
    add_unless(&["-l", "-c", "--lcores", "--main-lcore"], &format!("--lcores=0@{cpu}"));
    add_unless(
        &["--file-prefix", "--proc-type", "--in-memory", "--no-shconf", "--huge-"],
        if has(&["--no-huge", "--legacy-mem"]) { "--no-shconf" } else { "--in-memory" },
    );
    add_unless(&["--telemetry", "--no-telemetry"], "--no-telemetry");
    add_unless(&["--log-level"], "--log-level=*:error");
    if has(&["--no-huge"]) {
        // It is so anyway, but memif allows zero-copy only if it has been asked for.
        add_unless(&["--single-file-segments"], "--single-file-segments");
    }
    arguments.extend_from_slice(given);
    arguments
}
